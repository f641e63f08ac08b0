package jobspec

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
)

// origin is all that a set is made from. It is read once, as a file may be a pipe.
type origin struct {
	opts     Options
	varFiles []savedFile
	jobFiles []jobFile
}

// savedFile is a file's bytes, or the reason why there are none.
type savedFile struct {
	name string // as in ranges
	src  []byte
	err  error
}

type jobFile struct {
	savedFile
	inFolder bool
	disk     *disk
}

func readOrigin(paths []string, opts Options) *origin {
	o := &origin{opts: opts}
	for _, path := range opts.VarFiles {
		o.varFiles = append(o.varFiles, readInput(path, opts.Stdin))
	}
	inputs := expand(paths)
	o.jobFiles = make([]jobFile, len(inputs))
	inParallel(len(inputs), func(i int) {
		in := inputs[i]
		dir, err := filepath.Abs(filepath.Dir(in.path))
		if err != nil {
			dir = filepath.Dir(in.path)
		}
		o.jobFiles[i] = jobFile{savedFile{name: in.path, err: in.err}, in.inFolder, &disk{dir: dir}}
		if in.err == nil {
			o.jobFiles[i].savedFile = readInput(in.path, opts.Stdin)
		}
	})
	return o
}

// inherited returns the variables that tasks get from the engine.
func (o *origin) inherited() map[string]string {
	inherited := map[string]string{}
	for _, pair := range o.opts.Environ {
		if name, value, _ := strings.Cut(pair, "="); name == "PATH" || name == "LANG" || name == "TZ" {
			inherited[name] = value
		}
	}
	return inherited
}

// inParallel calls do for each i below n. A worker takes one i after another, as the
// parser needs a deep stack, which a goroutine for each would have to grow again.
func inParallel(n int, do func(i int)) {
	var workers sync.WaitGroup
	var taken atomic.Int64
	for range min(n, runtime.GOMAXPROCS(0)) {
		workers.Go(func() {
			for i := int(taken.Add(1)); i <= n; i = int(taken.Add(1)) {
				do(i - 1)
			}
		})
	}
	workers.Wait()
}

// cause strips the operation and path from an error, for a message that has its own.
func cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

var errTooLarge = fmt.Errorf("it is larger than the limit of %d MiB", maxFileBytes>>20)

func readAll(r io.Reader) ([]byte, error) {
	src, err := io.ReadAll(io.LimitReader(r, maxFileBytes+1))
	if len(src) > maxFileBytes {
		return nil, errTooLarge
	}
	return src, cause(err)
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, cause(err)
	}
	defer f.Close()
	return readAll(f)
}

// readRegular is readFile for a path that nobody named, where opening a FIFO would hang.
func readRegular(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, cause(err)
	} else if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	return readFile(path)
}

// readInput reads a job or variable file.
func readInput(path string, stdin io.Reader) savedFile {
	switch {
	case path != "-":
		src, err := readFile(path)
		return savedFile{path, src, err}
	case stdin == nil:
		return savedFile{name: stdinName, err: errors.New("standard input is not available here")}
	}
	src, err := readAll(stdin)
	return savedFile{stdinName, src, err}
}
