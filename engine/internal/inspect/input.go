package inspect

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/jobspec"
)

// Describe returns what job files are read from, as a process in another folder can read it.
func Describe(paths []string, o jobspec.Options, pluginDir string, stdin []byte) *control.Input {
	d := &control.Input{
		Paths: absolute(paths), Stdin: stdin, Vars: o.Vars, VarFiles: absolute(o.VarFiles),
		Environ: jobspec.Readable(o.Environ),
	}
	if pluginDir != "" {
		d.PluginDir = absolute([]string{pluginDir})[0]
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

// Overlay lays job files over a running engine's, and returns all that are to be loaded. They
// replace those that have the same jobs, and the engine's variables are put before those in o.
// If files of the engine's remain, it also returns the names of the jobs in the given ones.
func Overlay(paths []string, o *jobspec.Options, running control.Input) (all, own []string) {
	o.Vars, o.VarFiles = slices.Concat(running.Vars, o.Vars), slices.Concat(running.VarFiles, o.VarFiles)
	if len(paths) == 0 {
		o.Environ, o.Stdin = running.Environ, bytes.NewReader(running.Stdin)
		return running.Paths, nil
	}
	o.Environ = slices.Concat(running.Environ, jobspec.VariablesIn(o.Environ))

	given, _ := jobspec.Expand(paths) // loading them reports what is missing
	others, _ := jobspec.Expand(running.Paths)
	others = slices.DeleteFunc(others, func(path string) bool { return !isRegular(path) || slices.Contains(absolute(given), path) })
	if len(others) == 0 {
		return paths, nil
	}
	stdin, err := ReadStdin(paths, o.Stdin)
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
		return paths, nil
	}
	own = jobsIn(paths...)
	others = slices.DeleteFunc(others, func(path string) bool {
		return slices.ContainsFunc(jobsIn(path), func(name string) bool { return slices.Contains(own, name) })
	})
	if len(others) == 0 || len(own) == 0 {
		return paths, nil
	}
	return slices.Concat(paths, others), own
}

func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// ReadStdin returns all of the standard input, if one of the paths stands for it.
func ReadStdin(paths []string, stdin io.Reader) ([]byte, error) {
	if stdin == nil || !slices.Contains(paths, "-") {
		return nil, nil
	}
	text, err := io.ReadAll(io.LimitReader(stdin, 64<<20))
	if err != nil {
		return nil, fmt.Errorf("reading standard input: %w", err)
	}
	return text, nil
}
