package taskdir

import (
	"errors"
	"fmt"
	"hash/fnv"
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
	d.handover().RLock()
	defer d.handover().RUnlock()
	s := d.standingFor(f.List)
	if f.Folder != "" {
		wrote, err = putFolder(d, s, f.Folder, d.placeAll(s, f.List))
		return wrote, failed("write", d.Abs(f.Folder), err)
	}
	for _, file := range f.List {
		changed, err := putFile(d, s, d.place(s, file))
		wrote = wrote || changed
		if err != nil {
			return wrote, failed("write", d.Abs(file.Path), err)
		}
	}
	return wrote, nil
}

func putFile(d Dir, s standing, f placed) (wrote bool, err error) {
	folder, err := d.makePath(s, path.Dir(f.Path), f.Owner)
	if err != nil {
		return false, err
	}
	defer folder.Close()
	return putInto(folder, f)
}

// putInto makes the file of f's name in folder match f.
func putInto(folder *os.Root, f placed) (wrote bool, err error) {
	name, aside := path.Base(f.Path), asideName(f.Path)
	if err := discardLeftovers(folder, f.Path); err != nil {
		return false, err
	}
	found := compare(folder, f)
	if found == same {
		return false, nil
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
	return found != otherReaders, syncFolder(folder)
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

// writeNew creates a file with f's bytes, owner and mode, and returns it open
// and not yet synced.
func writeNew(folder *os.Root, name string, f placed) (*os.File, error) {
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

func fill(file *os.File, f placed) error {
	if _, err := file.Write(f.Data); err != nil {
		return err
	}
	if err := f.apply(file); err != nil {
		return err
	}
	// A file that can never match would be written again for ever.
	info, err := file.Stat()
	if err == nil && !f.fits(file, info) {
		return fmt.Errorf("the file system does not keep its owner or its mode %04o", f.Mode.Perm())
	}
	return err
}

// holds reports whether Put would report no write.
func (disk) holds(d Dir, f Files) bool {
	in := func(rel string, test func(*os.Root) bool) bool {
		folder, err := d.openFolder(rel)
		if err != nil {
			return false
		}
		defer folder.Close()
		return test(folder)
	}
	files := d.placeAll(d.standingFor(f.List), f.List)
	if f.Folder != "" {
		return in(f.Folder, func(folder *os.Root) bool {
			return currentVersion(folder, files) != "" && len(unlinked(folder, files)) == 0
		})
	}
	for _, file := range files {
		if !in(path.Dir(file.Path), func(folder *os.Root) bool { return compare(folder, file) >= otherReaders }) {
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
	d.handover().RLock()
	defer d.handover().RUnlock()
	s := d.standingFor([]File{f})
	p := d.place(s, f)
	folder, err := d.makePath(s, parent, p.Owner)
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := discard(folder, name); err != nil {
		return err
	}
	file, err := writeNew(folder, name, p)
	if err != nil {
		return err
	}
	return file.Close()
}
