package taskdir

import (
	"bytes"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"sync"
)

// Overlay returns a file system that keeps its writes in memory, and otherwise
// reads as base does. With a nil base it starts empty.
func Overlay(base FS) FS {
	return &overlay{base: base, files: map[string]*File{}, folders: map[string][]string{}}
}

type overlay struct {
	base FS

	mu      sync.RWMutex
	files   map[string]*File    // by absolute path; nil hides the base's file
	folders map[string][]string // the files of each Folder, all by absolute path
}

func (o *overlay) Create(d Dir, _ Owner) error { return d.check() }

func (*overlay) MakeVolume(string, Owner) error { return nil }

func (o *overlay) Admit(d Dir, _ Process, _ []Files) error { return d.check() }

func (o *overlay) Secrets(Dir) string { return "" }

func (o *overlay) DropSecrets(Dir) error { return nil }

func (o *overlay) Put(d Dir, f Files) (bool, error) {
	if err := f.check(d); err != nil || len(f.List) == 0 {
		return false, err
	}
	wrote, unseen := o.store(d, f)
	return wrote || (len(unseen) > 0 && !o.baseHolds(d, Files{Folder: f.Folder, List: unseen})), nil
}

// store records f. It reports whether that changed what memory held, and returns
// the files that memory knew nothing of.
func (o *overlay) store(d Dir, f Files) (changed bool, unseen []File) {
	o.mu.Lock()
	defer o.mu.Unlock()
	paths := make([]string, len(f.List))
	for i, file := range f.List {
		paths[i] = d.Abs(file.Path)
		switch old, known := o.files[paths[i]]; {
		case !known:
			unseen = append(unseen, file)
		case old != nil && old.Mode == file.Mode && old.Owner == file.Owner && bytes.Equal(old.Data, file.Data):
			continue
		default:
			changed = true
		}
		o.files[paths[i]] = &File{Data: bytes.Clone(file.Data), Mode: file.Mode, Owner: file.Owner}
	}
	if f.Folder != "" {
		folder := d.Abs(f.Folder)
		for _, abs := range o.folders[folder] {
			if o.files[abs] != nil && !slices.Contains(paths, abs) {
				o.forget(abs)
				changed = true
			}
		}
		o.folders[folder] = paths
	}
	return changed, unseen
}

func (o *overlay) baseHolds(d Dir, f Files) bool {
	switch base := o.base.(type) {
	case nil:
		return false
	case disk:
		return base.holds(d, f)
	default:
		// FS shows no modes or owners.
		return !slices.ContainsFunc(f.List, func(file File) bool {
			data, err := base.Read(Scope{Task: d}, d.Abs(file.Path))
			return err != nil || !bytes.Equal(data, file.Data)
		})
	}
}

func (o *overlay) forget(abs string) {
	if o.base == nil {
		delete(o.files, abs)
	} else {
		o.files[abs] = nil
	}
}

func (o *overlay) Remove(d Dir, f Files) error {
	if err := f.check(d); err != nil {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, file := range f.List {
		o.forget(d.Abs(file.Path))
	}
	return nil
}

// Stage returns a path that Read can read, and no command can.
func (o *overlay) Stage(d Dir, f File) (string, func(), error) {
	if err := (Files{List: []File{f}}).check(d); err != nil {
		return "", nil, err
	}
	f.Path = path.Join(path.Dir(f.Path), stagedName(f.Path))
	o.store(d, Files{List: []File{f}})
	abs := d.Abs(f.Path)
	return abs, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.forget(abs)
	}, nil
}

func (o *overlay) Read(s Scope, abs string) ([]byte, error) {
	clean := filepath.Clean(abs)
	o.mu.RLock()
	file, known := o.files[clean]
	o.mu.RUnlock()
	switch {
	case !known && o.base != nil:
		return o.base.Read(s, abs)
	case !s.allows(clean):
		return nil, failed("read", abs, ErrOutside)
	case file == nil:
		return nil, failed("read", abs, fs.ErrNotExist)
	case len(file.Data) > maxFileSize:
		return nil, failed("read", abs, errTooLarge)
	}
	return bytes.Clone(file.Data), nil
}
