package taskdir

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
)

var errIsFolder = errors.New("it is a folder, and the path of a file is needed")

// Installer keeps copies of a task's files at paths of the host. Every path is absolute.
type Installer interface {
	// Look returns the file that a reader of a path would find, or nil. Its error is a
	// denial if the path may not be written.
	Look(abs string) (*File, error)

	// BackUp keeps a copy of what is at a path beside it, unless there is one already.
	// It returns the path of a copy that it has made.
	BackUp(abs string) (string, error)

	// Install is [FS.Put] for one file or one Folder. A folder in a file's place is an error.
	Install(f Files) (wrote bool, err error)
}

// Exported returns the access that a copy of one of the task's files has outside its
// directory, where no folder shields it and a container's user is a stranger.
func (d Dir) Exported(f File) File {
	if f.Private {
		f.Mode, f.Private = 0o600, false
	}
	if d.member(f.Owner).container {
		f.Owner = Engine
	}
	return f
}

// Look implements [Installer].
func (h Host) Look(abs string) (*File, error) {
	if err := h.Check(abs); err != nil {
		return nil, err
	}
	if err := h.Check(filepath.Dir(abs)); err != nil {
		return nil, err
	}
	top := h.topOf(filepath.Dir(abs))
	root, err := openTop(top)
	if err != nil {
		return nil, nil // Install makes it, or says why it cannot
	}
	defer root.Close()
	rel, _ := below(top, abs)
	if info, err := root.Stat(rel); err != nil || !info.Mode().IsRegular() {
		return nil, nil // a link that leads out is replaced, and never read
	}
	f, err := readWithAccess(root, rel)
	if errors.Is(err, errTooLarge) {
		err = nil // its bytes are none of ours
	}
	f.Path = abs
	return &f, failed("read", abs, err)
}

func readWithAccess(root *os.Root, name string) (f File, err error) {
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return f, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return f, errChanged
	}
	if f = (File{Path: name, Mode: info.Mode().Perm(), Owner: ownerOf(info)}); info.Size() > maxFileSize {
		return f, errTooLarge
	}
	f.Data, err = io.ReadAll(io.LimitReader(file, maxFileSize))
	return f, err
}

// BackUp implements [Installer].
func (h Host) BackUp(abs string) (string, error) {
	folder, err := h.Open(filepath.Dir(abs))
	if err != nil {
		return "", err
	}
	defer folder.Close()
	made, err := backUp(folder, filepath.Base(abs))
	if made == "" || err != nil {
		return "", failed("back up", abs, err)
	}
	return filepath.Join(filepath.Dir(abs), made), nil
}

// backupName is hidden, as servers load whatever a folder's * matches.
func backupName(name string, n int) string {
	if name = "." + name + ".before-reconcile"; n > 1 {
		name += "." + strconv.Itoa(n)
	}
	return name
}

// backUp copies a file, or a link as a link, to the first backup name that is free.
func backUp(folder *os.Root, name string) (made string, err error) {
	seen, err := folder.Lstat(name)
	if absent(err) || linked(folder, name) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	var target string
	var f File
	switch {
	case seen.Mode()&fs.ModeSymlink != 0:
		target, err = folder.Readlink(name)
	case seen.Mode().IsRegular():
		f, err = readWithAccess(folder, name)
	case seen.IsDir():
		err = errIsFolder
	default:
		err = errNotRegular
	}
	for n := 1; err == nil; n++ {
		f.Path = backupName(name, n)
		if _, err = folder.Lstat(f.Path); absent(err) {
			if target != "" {
				return f.Path, errors.Join(folder.Symlink(target, f.Path), syncFolder(folder))
			}
			_, err = putInto(folder, placed{File: f})
			return f.Path, err
		}
		if kept, _ := folder.Readlink(f.Path); kept == target && (target != "" || compare(folder, placed{File: f}) != otherContent) {
			break
		}
	}
	return "", err
}

// Install implements [Installer].
func (h Host) Install(f Files) (wrote bool, err error) {
	dir := filepath.Dir(f.List[0].Path)
	folder, err := h.Open(dir)
	if err != nil {
		return false, err
	}
	defer folder.Close()
	files := make([]placed, len(f.List))
	for i, file := range f.List {
		if err := h.Check(file.Path); err != nil {
			return false, err
		}
		if seen, err := folder.Lstat(filepath.Base(file.Path)); err == nil && seen.IsDir() {
			return false, failed("install", file.Path, errIsFolder)
		}
		files[i] = placed{File: file}
	}
	if f.Folder == "" {
		wrote, err = putInto(folder, files[0])
		return wrote, failed("install", files[0].Path, err)
	}
	if err := takeOver(folder, files); err != nil {
		return false, failed("install", dir, err)
	}
	wrote, err = switchFolder(folder, files)
	return wrote, failed("install", dir, err)
}

// takeOver turns the files that a folder had before into a version, with no change for their
// readers. The first switch is then of them all at once, as every later one is.
func takeOver(folder *os.Root, files []placed) error {
	if target, _ := folder.Readlink(dataLink); isVersionName(target) {
		return nil
	}
	if _, err := folder.Lstat(dataLink); err == nil {
		return fmt.Errorf("it has a %s that reconcile did not make; move that away", dataLink)
	} else if !absent(err) {
		return err
	}
	var before []placed
	for _, name := range unlinked(folder, files) {
		if f, err := readWithAccess(folder, name); err == nil {
			before = append(before, placed{File: f})
		}
	}
	if len(before) == 0 {
		return nil
	}
	version := newVersionName()
	if err := writeVersion(folder, version, before); err != nil {
		return fmt.Errorf("taking over its files: %w", errors.Join(cause(err), folder.RemoveAll(version)))
	}
	err := relink(folder, version, dataLink)
	for _, f := range before {
		if err == nil {
			err = relink(folder, dataLink+"/"+f.Path, f.Path)
		}
	}
	return err
}

// Overlay returns an installer that keeps its writes in memory. It is for one goroutine.
func (h Host) Overlay() Installer { return hostOverlay{h, map[string]File{}} }

type hostOverlay struct {
	base  Host
	files map[string]File
}

func (o hostOverlay) Look(abs string) (*File, error) {
	if f, ok := o.files[abs]; ok {
		return &f, nil
	}
	return o.base.Look(abs)
}

func (hostOverlay) BackUp(string) (string, error) { return "", nil }

func (o hostOverlay) Install(f Files) (wrote bool, _ error) {
	wrote = slices.ContainsFunc(f.List, func(want File) bool {
		have, _ := o.Look(want.Path)
		return have == nil || !bytes.Equal(have.Data, want.Data) || have.Mode != want.Mode ||
			have.Owner.orEngine().UID != want.Owner.orEngine().UID || (want.Owner.GID >= 0 && have.Owner.GID != want.Owner.GID)
	})
	for _, file := range f.List {
		o.files[file.Path] = file
	}
	return wrote, nil
}
