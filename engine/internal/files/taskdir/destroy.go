package taskdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Measure returns the bytes in the files at or below a path. It follows no link, and fails
// if anything is mounted there: that is not ours to count or to delete.
func Measure(path string) (bytes int64, _ error) {
	if err := checkNoMount(path); err != nil {
		return 0, err
	}
	err := filepath.WalkDir(path, func(_ string, e fs.DirEntry, err error) error {
		if err == nil && e.Type().IsRegular() {
			if info, err := e.Info(); err == nil {
				bytes += info.Size()
			}
		}
		return nil // a folder that its task has closed counts as empty
	})
	return bytes, err
}

// Destroy deletes a path and all below it, unless anything is mounted there. It follows no link.
func Destroy(path string) error {
	if err := checkNoMount(path); err != nil {
		return err
	}
	parent, err := openTop(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer parent.Close()
	name := filepath.Base(path)
	if err = parent.RemoveAll(name); errors.Is(err, fs.ErrPermission) {
		// Some programs take write access from their own folders, as Go does in its module cache.
		openUp(parent, name)
		err = parent.RemoveAll(name)
	}
	return failed("remove", path, err)
}

// Holds reports whether path is dir or lies in it, by whatever links either is named.
func Holds(dir, path string) bool {
	folder, err := os.Stat(dir)
	if resolved, failure := filepath.EvalSymlinks(path); failure == nil {
		path = resolved
	}
	for ; err == nil && path != filepath.Dir(path); path = filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil && os.SameFile(folder, info) {
			return true
		}
	}
	return false
}

// Encloses is [Holds], but is also true of a path that is written within dir and leads out of it.
func Encloses(dir, path string) bool {
	_, written := below(filepath.Clean(dir), filepath.Clean(path))
	return written || Holds(dir, path)
}

// openUp gives their owner every right to the folders at or below name, as far as it may.
func openUp(parent *os.Root, name string) {
	if info, err := parent.Lstat(name); err != nil || !info.IsDir() || parent.Chmod(name, 0o700) != nil {
		return
	}
	folder, err := enter(parent, name)
	if err != nil {
		return
	}
	defer folder.Close()
	names, _ := listFolder(folder)
	for _, name := range names {
		openUp(folder, name)
	}
}

func checkNoMount(path string) error {
	parent, err := filepath.EvalSymlinks(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	table, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return fmt.Errorf("finding out what is mounted: %w", err)
	}
	if point := mountBelow(string(table), filepath.Join(parent, filepath.Base(path))); point != "" {
		return fmt.Errorf("a file system is mounted at %s; unmount it first", point)
	}
	return nil
}

// mountBelow returns a mount point at or below dir, from a table as in proc_pid_mountinfo(5).
func mountBelow(table, dir string) string {
	for line := range strings.Lines(table) {
		fields := strings.SplitN(line, " ", 6)
		if len(fields) < 6 {
			continue
		}
		point := unescapeOctal(fields[4])
		if _, ok := below(dir, point); ok {
			return point
		}
	}
	return ""
}

func unescapeOctal(text string) string {
	var b strings.Builder
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c == '\\' && i+4 <= len(text) {
			if code, err := strconv.ParseUint(text[i+1:i+4], 8, 8); err == nil {
				c, i = byte(code), i+3
			}
		}
		b.WriteByte(c)
	}
	return b.String()
}

// Companions returns the paths beside a task's directory that belong to it.
func (d Dir) Companions() (paths []string) {
	parent, prefix := filepath.Dir(d.Path), asideName(d.name())+"-"
	entries, _ := os.ReadDir(parent) // whoever deletes the directory meets the same error
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), prefix) {
			paths = append(paths, filepath.Join(parent, e.Name()))
		}
	}
	return paths
}
