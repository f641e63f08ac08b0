package jobspec

import (
	"crypto/sha256"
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
	lookups  map[string]Lookup
}

func (d *disk) abs(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(d.dir, path)
}

// expand is abs for a path that may start in the home folder.
func (d *disk) expand(path string) string {
	if home, err := os.UserHomeDir(); err == nil && len(path) > 1 && path[:2] == "~/" {
		return filepath.Join(home, path[2:])
	}
	return d.abs(path)
}

// note records a lookup. The caller holds the lock.
func (d *disk) note(key string, l Lookup) {
	if d.lookups == nil {
		d.lookups = map[string]Lookup{}
	}
	if _, known := d.lookups[key]; !known {
		d.lookups[key] = l
	}
}

func (d *disk) read(path string) (string, error) {
	abs := d.expand(path)
	d.mu.Lock()
	defer d.mu.Unlock()
	if content, ok := d.contents[abs]; ok {
		return content, nil
	}
	content, err := readRegular(abs)
	d.note(abs, Lookup{Path: abs, saw: answerDigest(content, err), again: func() [sha256.Size]byte { return answerDigest(readRegular(abs)) }})
	if err != nil {
		return "", fmt.Errorf("cannot read %s: %w", abs, err)
	}
	if d.size += len(content); d.size > maxWork {
		return "", errTooMuchWork
	}
	d.keep(abs, string(content))
	return d.contents[abs], nil
}

// keep records a file's content. The caller holds the lock.
func (d *disk) keep(abs, content string) {
	if d.contents == nil {
		d.contents, d.paths = map[string]string{}, map[string]string{}
	}
	d.contents[abs] = content
	if text := cty.NormalizeString(content); text != "" && d.paths[text] == "" {
		d.paths[text] = abs
	}
}

// remembered makes a function of a path, and perhaps a pattern below it, that gives its first answer for good.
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
		lookup := Lookup{Path: d.expand(args[0]), saw: valueDigest(v, err), again: func() [sha256.Size]byte { return valueDigest(build(d.dir).Call(values)) }}
		if len(args) > 1 {
			lookup.Path, lookup.pattern = filepath.Join(d.abs(args[0]), args[1]), true
		}
		d.note(key, lookup)
		if err == nil {
			if d.answers == nil {
				d.answers = map[string]cty.Value{}
			}
			d.answers[key] = v
		}
		return v, err
	})
}

func valueDigest(v cty.Value, err error) [sha256.Size]byte {
	if err != nil {
		return answerDigest(nil, err)
	}
	return answerDigest(canonical(v), nil)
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
