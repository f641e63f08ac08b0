package jobspec

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
)

// disk is what a job file's functions have seen of the file system. They look
// only once, so a task resolves to what was loaded whatever has changed since.
type disk struct {
	dir string

	mu       sync.Mutex
	size     int
	contents map[string]string // by absolute path
	paths    map[string]string // by content, as file() returns it
	answers  map[string]cty.Value
}

func (d *disk) abs(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(d.dir, path)
}

func (d *disk) read(path string) (string, error) {
	abs := d.abs(path)
	if home, err := os.UserHomeDir(); err == nil && len(path) > 1 && path[:2] == "~/" {
		abs = filepath.Join(home, path[2:])
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if content, ok := d.contents[abs]; ok {
		return content, nil
	}
	var content []byte
	info, err := os.Stat(abs)
	switch {
	case err != nil:
	case !info.Mode().IsRegular(): // opening a FIFO would hang
		err = errors.New("it is not a regular file")
	default:
		content, err = readFile(abs)
	}
	if err != nil {
		return "", fmt.Errorf("cannot read %s: %w", abs, cause(err))
	}
	if d.contents == nil {
		d.contents, d.paths = map[string]string{}, map[string]string{}
	}
	if d.size += len(content); d.size > maxWork {
		return "", errTooMuchWork
	}
	d.contents[abs] = string(content)
	if text := cty.NormalizeString(d.contents[abs]); text != "" && d.paths[text] == "" {
		d.paths[text] = abs
	}
	return d.contents[abs], nil
}

// remembered makes a function of strings that gives its first answer for good.
func (d *disk) remembered(name string, arity int, result cty.Type, build func(dir string) function.Function) function.Function {
	return stringFunction(arity, result, func(args []string) (cty.Value, error) {
		key := fmt.Sprintf("%s%q", name, args)
		d.mu.Lock()
		defer d.mu.Unlock()
		if v, ok := d.answers[key]; ok {
			return v, nil
		}
		values := make([]cty.Value, len(args))
		for i, arg := range args {
			values[i] = cty.StringVal(arg)
		}
		v, err := build(d.dir).Call(values)
		if err == nil {
			if d.answers == nil {
				d.answers = map[string]cty.Value{}
			}
			d.answers[key] = v
		}
		return v, err
	})
}

// pathOf returns the path of a file that was read and has this content.
func (d *disk) pathOf(content string) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.paths[content]
}

// digest writes what has been seen, leaving out where the job's folder is.
func (d *disk) digest(w io.Writer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, path := range slices.Sorted(maps.Keys(d.contents)) {
		fmt.Fprintf(w, "%d:%s", len(d.contents[path]), d.contents[path])
	}
	for _, key := range slices.Sorted(maps.Keys(d.answers)) {
		fmt.Fprintf(w, "%s=%s", key, canonical(d.answers[key]))
	}
}
