package taskdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/reconcile/reconcile/engine/internal/loop/fault"
)

// hostFolderMode lets a server of any user reach its files, each of which is closed by itself.
const hostFolderMode fs.FileMode = 0o755

// Host is the part of the host's file system, beyond the task directories, that the
// operator lets jobs write to. The zero value allows nothing.
type Host struct {
	// Folders may be written to, at any depth. They are clean and absolute.
	Folders []string

	// Deny lists files and folders that never are.
	Deny []string
}

// Check returns a denial if a clean, absolute path may not be written. It reads no links.
func (h Host) Check(abs string) error {
	switch {
	case holder(h.Deny, abs) != "":
		return fmt.Errorf("%w: %s is one of the engine's own files", fault.ErrDenied, abs)
	case holder(h.Folders, abs) == "":
		return fmt.Errorf("%w: %s is outside the folders that may be written; pass its folder with --allow-write", fault.ErrDenied, abs)
	}
	return nil
}

// Open opens an allowed folder, and makes what is missing of its path, for all to enter
// whatever the umask. It follows no link out of the folder that the operator named.
func (h Host) Open(dir string) (*os.Root, error) {
	if err := errors.Join(writable(), h.Check(dir)); err != nil {
		return nil, err
	}
	top := h.topOf(dir)
	root, err := openOrMake(top)
	if err != nil {
		return nil, failed("open", top, err)
	}
	defer root.Close()
	rel, _ := below(top, dir)
	if err := makeBelow(root, rel); err != nil {
		if link := refusedLink(root, rel); link != "" {
			return nil, fmt.Errorf("%w: %s is a link that is absolute or leads out of %s; to follow it, pass it with --allow-write",
				fault.ErrDenied, filepath.Join(top, link), top)
		}
		return nil, failed("open", dir, err)
	}
	if err := h.checkResolved(dir); err != nil {
		return nil, err
	}
	folder, err := root.OpenRoot(rel + "/.")
	return folder, failed("open", dir, err)
}

// refusedLink returns the link on a clean path that root will not follow, or "".
func refusedLink(root *os.Root, rel string) string {
	for ; rel != "."; rel = filepath.Dir(rel) {
		if _, err := root.Readlink(rel); err != nil {
			continue
		}
		// The refusal has no exported error, but every other failure comes from the system.
		if _, err := root.Stat(rel); err != nil && !errors.As(err, new(syscall.Errno)) {
			return rel
		}
	}
	return ""
}

// WriteFile puts a whole file at an allowed path, in place of any that is there.
func (h Host) WriteFile(abs string, data []byte, mode fs.FileMode) error {
	if err := h.Check(abs); err != nil {
		return err
	}
	folder, err := h.Open(filepath.Dir(abs))
	if err != nil {
		return err
	}
	defer folder.Close()
	name := filepath.Base(abs)
	if seen, err := folder.Lstat(name); err == nil && seen.IsDir() {
		return failed("write", abs, errNotRegular)
	}
	_, err = putInto(folder, placed{File: File{Path: name, Data: data, Mode: mode, Owner: Engine}})
	return failed("write", abs, err)
}

// Remove deletes the file at an allowed path, if there is one.
func (h Host) Remove(abs string) error {
	if err := h.Check(abs); err != nil {
		return err
	}
	top := h.topOf(abs)
	root, err := openTop(top)
	if err == nil {
		defer root.Close()
		rel, _ := below(top, abs)
		err = root.Remove(rel)
	}
	if absent(err) {
		return nil
	}
	return failed("remove", abs, err)
}

// topOf returns the innermost of the allowed folders that hold abs, as that may be a link
// which leads out of the others.
func (h Host) topOf(abs string) (top string) {
	for _, dir := range h.Folders {
		if _, ok := below(dir, abs); ok && len(dir) > len(top) {
			top = dir
		}
	}
	return top
}

// checkResolved refuses a folder that is denied under another name.
func (h Host) checkResolved(dir string) error {
	resolved, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return failed("open", dir, err)
	}
	for _, denied := range h.Deny {
		if denied, err := filepath.EvalSymlinks(denied); err == nil && holder([]string{denied}, resolved) != "" {
			return fmt.Errorf("%w: %s leads to the engine's own files", fault.ErrDenied, dir)
		}
	}
	return nil
}

// openOrMake opens a folder that the operator named, and so follows its links.
func openOrMake(dir string) (*os.Root, error) {
	root, err := openTop(dir)
	if !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
		return root, err
	}
	parent, err := openOrMake(filepath.Dir(dir))
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	if err := makeBelow(parent, filepath.Base(dir)); err != nil {
		return nil, err
	}
	return openTop(dir)
}

// makeBelow makes the folders of a clean path that are missing, and changes no other.
func makeBelow(root *os.Root, rel string) error {
	if _, err := root.Stat(rel); !errors.Is(err, fs.ErrNotExist) || rel == "." {
		return err
	}
	if err := makeBelow(root, filepath.Dir(rel)); err != nil {
		return err
	}
	parent, err := root.OpenRoot(filepath.Dir(rel) + "/.")
	if err != nil {
		return err
	}
	defer parent.Close()
	if err := parent.Mkdir(filepath.Base(rel), hostFolderMode); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	made, err := enter(parent, filepath.Base(rel))
	if err != nil {
		return err
	}
	defer made.Close()
	return errors.Join(withFolder(made, func(f *os.File) error { return f.Chmod(hostFolderMode) }), syncFolder(parent))
}
