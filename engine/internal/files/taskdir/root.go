package taskdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"
)

var (
	errChanged    = errors.New("it keeps changing while being opened")
	errNotFolder  = errors.New("not a folder")
	errNotRegular = errors.New("not a regular file")
)

// absent reports whether an error means that no real folder leads to the file.
func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNotFolder) || errors.Is(err, syscall.ENOTDIR)
}

// openTop opens a folder whose parent no task can write to.
func openTop(dir string) (*os.Root, error) {
	// The dot makes the open fail on a FIFO, where it would block.
	return os.OpenRoot(dir + string(os.PathSeparator) + ".")
}

// enter opens a folder directly inside root. It follows no link.
func enter(root *os.Root, name string) (*os.Root, error) {
	seen, err := root.Lstat(name)
	if err != nil {
		return nil, err
	}
	if !seen.IsDir() {
		return nil, errNotFolder
	}
	inner, err := root.OpenRoot(name + "/.")
	if err != nil {
		return nil, err
	}
	if opened, err := inner.Stat("."); err != nil || !os.SameFile(seen, opened) {
		inner.Close()
		return nil, errChanged
	}
	return inner, nil
}

// descend opens the folder at a clean path below root, taking each step with
// next. It closes root, unless that is the result.
func descend(root *os.Root, rel string, next func(*os.Root, string) (*os.Root, error)) (*os.Root, error) {
	if rel == "." {
		return root, nil
	}
	for name := range strings.SplitSeq(rel, "/") {
		inner, err := next(root, name)
		root.Close()
		if err != nil {
			return nil, err
		}
		root = inner
	}
	return root, nil
}

// openFolder opens an existing task-relative folder. It follows no link.
func (d Dir) openFolder(rel string) (*os.Root, error) {
	top, rest := d.locate(rel)
	root, err := openTop(top)
	if err != nil {
		return nil, err
	}
	return descend(root, rest, enter)
}

// opener is an [os.Root], or the whole file system.
type opener interface {
	Lstat(name string) (fs.FileInfo, error)
	OpenFile(name string, flag int, perm fs.FileMode) (*os.File, error)
}

// openRegular opens a regular file for reading. It follows no link at name, and
// cannot block.
func openRegular(in opener, name string) (*os.File, fs.FileInfo, error) {
	seen, err := in.Lstat(name)
	if err != nil {
		return nil, nil, err
	}
	if !seen.Mode().IsRegular() {
		return nil, nil, errNotRegular
	}
	file, err := in.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	opened, err := file.Stat()
	if err != nil || !opened.Mode().IsRegular() || !os.SameFile(seen, opened) {
		file.Close()
		return nil, nil, errChanged
	}
	return file, opened, nil
}

// withFolder calls use with root's own folder, open.
func withFolder(root *os.Root, use func(*os.File) error) error {
	folder, err := root.OpenFile(".", os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer folder.Close()
	return use(folder)
}

func syncFolder(root *os.Root) error { return withFolder(root, (*os.File).Sync) }

func listFolder(root *os.Root) (names []string, err error) {
	err = withFolder(root, func(folder *os.File) error {
		names, err = folder.Readdirnames(-1)
		return err
	})
	return names, err
}

// discard removes whatever is at name, at the cost of one call if nothing is.
func discard(root *os.Root, name string) error {
	if _, err := root.Lstat(name); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return root.RemoveAll(name)
}

// replace renames over whatever is at name.
func replace(root *os.Root, from, name string) error {
	err := root.Rename(from, name)
	if err == nil {
		return nil
	}
	if seen, statErr := root.Lstat(name); statErr != nil || !seen.IsDir() {
		return err
	}
	if err := root.RemoveAll(name); err != nil {
		return err
	}
	return root.Rename(from, name)
}

// setAccess gives an open file its owner and mode, in that order, since a change
// of owner clears mode bits.
func setAccess(file *os.File, owner Owner, mode fs.FileMode) error {
	if owner != Engine {
		if err := file.Chown(owner.UID, owner.GID); errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("only root can give it to user %d and group %d: %w", owner.UID, owner.GID, cause(err))
		} else if err != nil {
			return err
		}
	}
	return file.Chmod(mode)
}

// failed names the file as the user knows it, in place of a temporary or partial name.
func failed(op, abs string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: abs, Err: cause(err)}
}

func cause(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return e.Err
	}
	if e, ok := errors.AsType[*os.LinkError](err); ok {
		return e.Err
	}
	return err
}
