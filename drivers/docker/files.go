package docker

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/reconcile/reconcile/plugins/driver"
)

const maxFileSize = 1 << 20

// absolute takes a relative path to start at the task directory. It leads one in secrets/ to
// where that really is, as the link in the task directory cannot be trusted.
func absolute(spec driver.Task, path string) string {
	if !filepath.IsAbs(path) {
		path = filepath.Join(spec.Dir, path)
	}
	if rel, err := filepath.Rel(filepath.Join(spec.Dir, "secrets"), path); err == nil && filepath.IsLocal(rel) {
		return filepath.Join(spec.Secrets(), rel)
	}
	return filepath.Clean(path)
}

// taskFolder splits a path that a task of the group can change into the task directory
// or shared folder that holds it, and the rest. For any other path, top is empty.
func taskFolder(spec driver.Task, path string) (top, rel string) {
	tops := []string{spec.Dir, spec.AllocDir}
	if spec.SecretsDir != "" {
		tops = append(tops, spec.SecretsDir)
	}
	group := filepath.Dir(spec.Dir)
	if rel, err := filepath.Rel(group, path); err == nil && filepath.IsLocal(rel) && rel != "." && group == filepath.Dir(spec.AllocDir) {
		name, _, _ := strings.Cut(filepath.ToSlash(rel), "/")
		if info, err := os.Lstat(filepath.Join(group, name)); err == nil && info.IsDir() {
			tops = append(tops, filepath.Join(group, name))
		}
	}
	for _, top := range tops {
		if rel, err := filepath.Rel(top, path); err == nil && filepath.IsLocal(rel) {
			return top, rel
		}
	}
	return "", ""
}

// readFile reads a small file, in whose place a task may have left a link or a FIFO.
func readFile(spec driver.Task, path string) ([]byte, error) {
	open := os.OpenFile
	if top, rel := taskFolder(spec, absolute(spec, path)); top != "" {
		root, err := os.OpenRoot(top)
		if err != nil {
			return nil, err
		}
		defer root.Close()
		open, path = root.OpenFile, rel
	}
	file, err := open(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	return io.ReadAll(io.LimitReader(file, maxFileSize))
}

// withoutPath drops the path from an error, as the job may have made it from a secret.
func withoutPath(err error) error {
	for {
		e, ok := errors.AsType[*fs.PathError](err)
		if !ok {
			return err
		}
		err = e.Err
	}
}
