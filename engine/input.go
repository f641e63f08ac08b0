package engine

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/jobspec"
)

// describe returns the input as another process, in another folder, can read it.
func (in Input) describe(stdin []byte) *control.Input {
	d := &control.Input{
		Paths: absolute(in.Paths), Stdin: stdin, Vars: in.Options.Vars, VarFiles: absolute(in.Options.VarFiles),
		Environ: jobspec.Readable(in.Options.Environ),
	}
	if in.Drivers.PluginDir != "" {
		d.PluginDir = absolute([]string{in.Drivers.PluginDir})[0]
	}
	return d
}

func absolute(paths []string) []string {
	paths = slices.Clone(paths)
	for i, path := range paths {
		if abs, err := filepath.Abs(path); err == nil && path != "-" {
			paths[i] = abs
		}
	}
	return paths
}

// over lays the input over a running engine's. Its variables come after the engine's, and
// its files replace those that have the same jobs. If files of the engine's remain beside
// its own, it also returns the names of its own jobs.
func (in Input) over(running control.Input) (_ Input, own []string) {
	o := &in.Options
	in.Drivers.PluginDir = cmp.Or(in.Drivers.PluginDir, running.PluginDir)
	o.Vars, o.VarFiles = slices.Concat(running.Vars, o.Vars), slices.Concat(running.VarFiles, o.VarFiles)
	if len(in.Paths) == 0 {
		in.Paths, o.Environ, o.Stdin = running.Paths, running.Environ, bytes.NewReader(running.Stdin)
		return in, nil
	}
	o.Environ = slices.Concat(running.Environ, jobspec.VariablesIn(o.Environ))

	given, _ := jobspec.Expand(in.Paths) // loading them reports what is missing
	others, _ := jobspec.Expand(running.Paths)
	others = slices.DeleteFunc(others, func(path string) bool { return !isRegular(path) || slices.Contains(absolute(given), path) })
	if len(others) == 0 {
		return in, nil
	}
	stdin, err := readStdin(in.Paths, o.Stdin)
	jobsIn := func(paths ...string) (names []string) {
		o.Stdin = bytes.NewReader(stdin)
		set, _ := jobspec.Load(paths, *o) // the whole is checked later
		for _, job := range set.Jobs {
			names = append(names, job.Name)
		}
		o.Stdin = bytes.NewReader(stdin)
		return names
	}
	// A pipe can be read only once.
	if err != nil || slices.ContainsFunc(given, func(path string) bool { return path != "-" && !isRegular(path) }) {
		return in, nil
	}
	own = jobsIn(in.Paths...)
	others = slices.DeleteFunc(others, func(path string) bool {
		return slices.ContainsFunc(jobsIn(path), func(name string) bool { return slices.Contains(own, name) })
	})
	if len(others) == 0 || len(own) == 0 {
		return in, nil
	}
	in.Paths = slices.Concat(in.Paths, others)
	return in, own
}

func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// readStdin returns all of the standard input, if one of the paths stands for it.
func readStdin(paths []string, stdin io.Reader) ([]byte, error) {
	if stdin == nil || !slices.Contains(paths, "-") {
		return nil, nil
	}
	text, err := io.ReadAll(io.LimitReader(stdin, 64<<20))
	if err != nil {
		return nil, fmt.Errorf("reading standard input: %w", err)
	}
	return text, nil
}
