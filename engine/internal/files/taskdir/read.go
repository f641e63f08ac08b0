package taskdir

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
)

const (
	maxFileSize = 16 << 20
	maxLinks    = 40 // as in Linux
	maxAttempts = 16
)

var errTooLarge = fmt.Errorf("larger than the limit of %d MiB", maxFileSize>>20)

// Read finds the path without links that abs stands for, checks that against the
// scope, and opens it following no link. If a link is swapped between the two
// steps, the open fails and it starts again.
func (disk) Read(s Scope, abs string) ([]byte, error) {
	if !filepath.IsAbs(abs) {
		return nil, failed("read", abs, errors.New("not an absolute path"))
	}
	scope := s.resolved()
	var previous string
	for range maxAttempts {
		walk := walker{scope: scope, written: s.Task}
		target, err := walk.resolve(abs)
		switch {
		case errors.Is(err, ErrOutside) || !walk.allows(target):
			// Whether it exists is not the reader's to know.
			return nil, failed("read", abs, ErrOutside)
		case absent(err) && (walk.links == 0 || target == previous):
			return nil, failed("read", abs, fs.ErrNotExist)
		case absent(err):
			previous = target
			continue
		case err != nil:
			return nil, failed("read", abs, err)
		}
		data, err := scope.read(target, s.Task, s.AsUser || walk.confined)
		if !absent(err) && !errors.Is(err, errChanged) {
			return data, failed("read", abs, err)
		}
	}
	return nil, failed("read", abs, errChanged)
}

// resolved returns the scope with no links in its paths.
func (s Scope) resolved() Scope {
	all := func(paths []string) (out []string) {
		for _, p := range paths {
			if abs, err := filepath.Abs(p); p != "" && err == nil {
				// What does not exist yet still counts, by the path that it would have.
				target, _ := new(walker).resolve(abs)
				out = append(out, target)
			}
		}
		return out
	}
	s.Folders, s.Deny, s.Volumes = all(s.Folders), all(s.Deny), all(s.Volumes)
	if s.Task.Path != "" {
		group, _ := new(walker).resolve(filepath.Dir(s.Task.Path))
		s.Task.Path = filepath.Join(group, filepath.Base(s.Task.Path))
	}
	return s
}

// walker resolves the links in one path.
type walker struct {
	scope   Scope // resolved
	written Dir   // the task's directory as the task knows it

	links    int
	confined bool   // it has followed a link that the task could have made
	volume   string // the one that it has entered, and may not leave
	deeper   bool   // it has looked at a name in that
}

func (w *walker) allows(abs string) bool {
	_, own := w.scope.Task.Rel(abs)
	if _, inside := below(w.volume, abs); w.volume != "" && !inside {
		return false
	}
	return own || (!w.confined && w.scope.allows(abs))
}

// resolve returns the path that abs stands for. With an error, the part that it
// could not look at is appended as written.
func (w *walker) resolve(abs string) (string, error) {
	at, todo := w.start(abs)
	for len(todo) > 0 {
		next := filepath.Join(at, todo[0])
		todo = todo[1:]
		stop := func(err error) (string, error) { return filepath.Join(next, filepath.Join(todo...)), err }

		_, own := w.scope.Task.Rel(next)
		if _, above := below(next, w.scope.Task.Path); w.confined && !own && !above {
			return stop(ErrOutside)
		}
		if w.volume == "" && !own {
			w.volume = holder(w.scope.Volumes, next)
		} else if w.volume != "" && next != w.volume {
			w.deeper = true
		}
		onDisk := next
		if rel, _ := w.scope.Task.Rel(next); inSecrets(rel) {
			top, rest := w.scope.Task.locate(rel)
			onDisk = filepath.Join(top, rest)
		}
		info, err := os.Lstat(onDisk)
		if err != nil {
			return stop(err)
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			at = next
			continue
		}
		if !own && holder(w.scope.Deny, next) != "" {
			return stop(ErrOutside)
		}
		if w.links++; w.links > maxLinks {
			return stop(syscall.ELOOP)
		}
		w.confined = w.confined || own
		target, err := os.Readlink(onDisk)
		if errors.Is(err, syscall.EINVAL) { // no longer a link
			target = filepath.Base(next)
		} else if err != nil {
			return stop(err)
		}
		names := strings.Split(filepath.ToSlash(target), "/")
		if filepath.IsAbs(target) {
			at, names = w.start(target)
		}
		todo = append(names, todo...)
	}
	return at, nil
}

// start splits an absolute path into a folder with no links and the names after it.
func (w *walker) start(abs string) (string, []string) {
	if rel, own := w.written.Rel(abs); own {
		return w.scope.Task.Path, strings.Split(path.Join("..", filepath.Base(w.scope.Task.Path), rel), "/")
	}
	volume := filepath.VolumeName(abs)
	return volume + string(filepath.Separator), strings.Split(strings.TrimPrefix(filepath.ToSlash(abs[len(volume):]), "/"), "/")
}

// read reads a path that is in the scope. Neither has links. task is s.Task as its group knows it.
func (s Scope) read(abs string, task Dir, asUser bool) (_ []byte, err error) {
	var top, rel string
	var user *rights
	if own, ok := s.Task.Rel(abs); ok {
		top, rel = s.Task.locate(own)
		if asUser {
			if user, err = task.rightsAt(s.User, own); err != nil {
				return nil, err
			}
		}
	} else if top = holder(s.Volumes, filepath.Dir(abs)); top != "" {
		rel, _ = below(top, abs)
	} else if top = holder(s.Folders, abs); s.Anywhere || top == abs {
		// A root would need the right to list each folder, which those of keys often withhold.
		return readRegular(anywhere{}, abs, nil)
	} else {
		rel, _ = below(top, abs)
	}
	root, err := openTop(top)
	if err != nil {
		return nil, err
	}
	if root, err = descend(root, path.Dir(rel), user.enter); err != nil {
		return nil, err
	}
	defer root.Close()
	return readRegular(root, path.Base(rel), user)
}

type anywhere struct{}

func (anywhere) Lstat(name string) (fs.FileInfo, error) { return os.Lstat(name) }

func (anywhere) OpenFile(name string, flag int, perm fs.FileMode) (*os.File, error) {
	return os.OpenFile(name, flag, perm)
}

func readRegular(in opener, name string, user *rights) ([]byte, error) {
	file, info, err := openRegular(in, name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := user.check(file, othersRead); err != nil {
		return nil, err
	}
	if info.Size() > maxFileSize {
		return nil, errTooLarge
	}
	data := bytes.NewBuffer(make([]byte, 0, info.Size()+bytes.MinRead))
	if _, err := data.ReadFrom(io.LimitReader(file, maxFileSize+1)); err != nil {
		return nil, err
	}
	if data.Len() > maxFileSize {
		return nil, errTooLarge
	}
	return data.Bytes(), nil
}
