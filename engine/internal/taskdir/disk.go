package taskdir

import (
	"bytes"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"
)

// Disk returns the real file system. Only Linux can write to it.
func Disk() FS { return disk{} }

type disk struct{}

func (disk) Put(d Dir, f Files) (wrote bool, err error) {
	if err := errors.Join(writable(), f.check(d)); err != nil || len(f.List) == 0 {
		return false, err
	}
	if f.Folder != "" {
		wrote, err = putFolder(d, f)
		return wrote, failed("write", d.Abs(f.Folder), err)
	}
	for _, file := range f.List {
		changed, err := putFile(d, file)
		wrote = wrote || changed
		if err != nil {
			return wrote, failed("write", d.Abs(file.Path), err)
		}
	}
	return wrote, nil
}

func putFile(d Dir, f File) (wrote bool, err error) {
	folder, err := d.makePath(path.Dir(f.Path), f.Owner)
	if err != nil {
		return false, err
	}
	defer folder.Close()
	name, aside := path.Base(f.Path), asideName(f.Path)
	if err := discardLeftovers(folder, f.Path); err != nil || holdsFile(folder, f) {
		return false, err
	}
	file, err := writeNew(folder, aside, f)
	if err != nil {
		return false, err
	}
	if err = errors.Join(file.Sync(), file.Close()); err == nil {
		err = replace(folder, aside, name)
	}
	if err != nil {
		_ = folder.Remove(aside)
		return false, err
	}
	return true, syncFolder(folder)
}

// asideName is where a file is written before it is renamed into place. It is
// the same each time, so that what a crash left is found without a listing.
func asideName(rel string) string {
	sum := fnv.New64a()
	sum.Write([]byte(path.Base(rel)))
	return fmt.Sprintf(".reconcile-%016x", sum.Sum64())
}

func stagedName(rel string) string {
	const longestExtension = 128 // keeps the name within any file system's limit
	ext := path.Ext(rel)
	if len(ext) > longestExtension {
		ext = ""
	}
	return asideName(rel) + "-staged" + ext
}

func discardLeftovers(folder *os.Root, rel string) error {
	return errors.Join(discard(folder, asideName(rel)), discard(folder, stagedName(rel)))
}

// holdsFile reports whether folder has f as it should be.
func holdsFile(folder *os.Root, f File) bool {
	file, info, err := openRegular(folder, path.Base(f.Path))
	if err != nil {
		return false
	}
	defer file.Close()
	if info.Size() != int64(len(f.Data)) || !hasAccess(info, f) {
		return false
	}
	data := make([]byte, len(f.Data))
	_, err = io.ReadFull(file, data)
	return err == nil && bytes.Equal(data, f.Data)
}

func hasAccess(info fs.FileInfo, f File) bool {
	return info.Mode()&modeBits == f.Mode&modeBits && ownedBy(info, f.Owner)
}

// writeNew creates a file with f's bytes, owner and mode, and returns it open
// and not yet synced.
func writeNew(folder *os.Root, name string, f File) (*os.File, error) {
	if f.Mode&0o400 == 0 && os.Geteuid() != 0 {
		return nil, fmt.Errorf("mode %04o would keep reconcile from reading it back", f.Mode.Perm())
	}
	// O_NONBLOCK means nothing to a regular file, and saves the runtime trying it out.
	file, err := folder.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return nil, err
	}
	if err := fill(file, f); err != nil {
		file.Close()
		_ = folder.Remove(name)
		return nil, err
	}
	return file, nil
}

func fill(file *os.File, f File) error {
	if _, err := file.Write(f.Data); err != nil {
		return err
	}
	if err := setAccess(file, f.Owner, f.Mode&modeBits); err != nil {
		return err
	}
	// A file that can never match would be written again for ever.
	info, err := file.Stat()
	if err == nil && !hasAccess(info, f) {
		return fmt.Errorf("the file system does not keep its owner or its mode %04o", f.Mode.Perm())
	}
	return err
}

// holds reports whether Put would write nothing.
func (disk) holds(d Dir, f Files) bool {
	in := func(rel string, test func(*os.Root) bool) bool {
		folder, err := d.openFolder(rel)
		if err != nil {
			return false
		}
		defer folder.Close()
		return test(folder)
	}
	if f.Folder != "" {
		return in(f.Folder, func(folder *os.Root) bool {
			return currentVersion(folder, f.List) != "" && len(unlinked(folder, f.List)) == 0
		})
	}
	for _, file := range f.List {
		if !in(path.Dir(file.Path), func(folder *os.Root) bool { return holdsFile(folder, file) }) {
			return false
		}
	}
	return true
}

func (disk) Remove(d Dir, f Files) error {
	if err := errors.Join(writable(), f.check(d)); err != nil || len(f.List) == 0 {
		return err
	}
	if f.Folder != "" {
		return failed("remove", d.Abs(f.Folder), removeFromFolder(d, f))
	}
	for _, file := range f.List {
		if err := removeFile(d, file.Path); err != nil {
			return failed("remove", d.Abs(file.Path), err)
		}
	}
	return nil
}

func removeFile(d Dir, rel string) error {
	folder, err := d.openFolder(path.Dir(rel))
	if absent(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer folder.Close()
	if err := discardLeftovers(folder, rel); err != nil {
		return err
	}
	// A folder here is not ours, and may hold another resource's files.
	if seen, err := folder.Lstat(path.Base(rel)); absent(err) || (err == nil && seen.IsDir()) {
		return nil
	}
	if err := folder.Remove(path.Base(rel)); err != nil && !absent(err) {
		return err
	}
	// The record of the file goes next, so a power loss must not bring it back.
	return syncFolder(folder)
}

func (disk) Stage(d Dir, f File) (string, func(), error) {
	if err := errors.Join(writable(), Files{List: []File{f}}.check(d)); err != nil {
		return "", nil, err
	}
	parent, name := path.Dir(f.Path), stagedName(f.Path)
	if err := stage(d, parent, name, f); err != nil {
		return "", nil, failed("stage", d.Abs(f.Path), err)
	}
	return d.Abs(path.Join(parent, name)), func() {
		// What cannot be removed now goes with the next Put.
		if folder, err := d.openFolder(parent); err == nil {
			_ = discard(folder, name)
			folder.Close()
		}
	}, nil
}

func stage(d Dir, parent, name string, f File) error {
	folder, err := d.makePath(parent, f.Owner)
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := discard(folder, name); err != nil {
		return err
	}
	file, err := writeNew(folder, name, f)
	if err != nil {
		return err
	}
	return file.Close()
}
