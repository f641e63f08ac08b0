// Package taskdir owns the directories of tasks and the files that the engine
// keeps in them:
//
//	DATA/alloc/JOB/GROUP.INDEX/TASK/{local,secrets,tmp}
//	DATA/alloc/JOB/GROUP.INDEX/alloc/{data,logs,tmp}
//
// A task can put anything in these, at any moment. Every access goes through an
// [os.Root] and opens regular files only, so that nothing there reaches outside
// or blocks. No descriptor is held between calls.
//
// A task on the host may have processes of several users, so its folders can be
// entered, and each file is closed by itself. A container's user means nothing on
// the host, so its task directory is closed as a whole.
//
// [Host] writes with the same care below the folders that the operator has allowed.
package taskdir

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
)

const (
	allocName   = "alloc"
	allocPrefix = "../" + allocName
	secretsName = "secrets"

	// modeBits are the parts of a File's mode that reach the disk.
	modeBits = fs.ModePerm | fs.ModeSetuid | fs.ModeSetgid | fs.ModeSticky
)

// ErrOutside is the error for a read outside its [Scope].
var ErrOutside = errors.New("outside the folders that may be read")

// FS keeps files in task directories. It is safe for concurrent use, as long as
// each file and each Folder has one writer.
type FS interface {
	// Create makes the task's directories and the group's shared one, and lets
	// owner write to them. It changes nothing that is already so.
	Create(d Dir, owner Owner) error

	// Admit is Create for a process that is about to start. It also gives that process
	// the task's files, and takes away whatever access only an earlier one needed.
	Admit(d Dir, p Process, files []Files) error

	// MakeVolume makes a folder that every task which mounts it can write to. It gives the
	// folder to owner if nobody has had it or used it, and changes nothing otherwise.
	MakeVolume(path string, owner Owner) error

	// Secrets returns where the task's secrets/ is, or "" if that is in the task directory.
	Secrets(d Dir) string

	// DropSecrets deletes a secrets/ that is not in the task directory.
	DropSecrets(d Dir) error

	// Put makes the files match f in bytes, mode and owner, and reports whether
	// that took a write. Readers see whole files only. It makes missing parents,
	// and replaces whatever is in the way.
	Put(d Dir, f Files) (wrote bool, err error)

	// Remove deletes the files at the paths that f lists, if they are there.
	Remove(d Dir, f Files) error

	// Stage writes f to a temporary file beside its destination, with the same
	// extension. It lasts until remove is called, or f is Put or staged again.
	Stage(d Dir, f File) (path string, remove func(), err error)

	// Read returns the content of a regular file of at most 16 MiB. Its errors
	// match [ErrOutside], [ErrClosed], [fs.ErrNotExist] or [fs.ErrPermission] where they apply.
	Read(s Scope, abs string) ([]byte, error)
}

// Dir is the directory of one instance of a task.
type Dir struct {
	Path  string // absolute
	group *Group // nil for a task that is alone, and on the host

	// SecretsRoot, if set, is where secrets/ belongs, from the task's next Admit at the latest.
	SecretsRoot string
}

// Alloc returns the folder that the tasks of the group's instance share.
func (d Dir) Alloc() string { return filepath.Join(filepath.Dir(d.Path), allocName) }

// Abs returns the absolute form of a task-relative path.
func (d Dir) Abs(rel string) string { return filepath.Join(d.Path, filepath.FromSlash(rel)) }

// Rel returns the task-relative form of a path, which is "../alloc/x" for x in the
// shared folder, and whether the path is in either directory. It reads no links.
func (d Dir) Rel(abs string) (string, bool) {
	if d.Path == "" {
		return "", false
	}
	abs = filepath.Clean(abs)
	if rel, ok := below(filepath.Clean(d.Path), abs); ok {
		return rel, true
	}
	if rel, ok := below(d.Alloc(), abs); ok {
		return path.Join(allocPrefix, rel), true
	}
	return "", false
}

// split returns the directory that holds a task-relative path, and the path within it.
func (d Dir) split(rel string) (top, rest string) {
	if rel == allocPrefix {
		return d.Alloc(), "."
	}
	if rest, ok := strings.CutPrefix(rel, allocPrefix+"/"); ok {
		return d.Alloc(), rest
	}
	return d.Path, rel
}

// below returns the slash-separated path of abs within dir. Both must be clean.
func below(dir, abs string) (string, bool) {
	const separator = string(filepath.Separator)
	if abs == dir {
		return ".", true
	}
	rest, ok := strings.CutPrefix(abs, strings.TrimSuffix(dir, separator)+separator)
	return filepath.ToSlash(rest), ok && dir != ""
}

// File is a file that the engine keeps. Its JSON form is stored.
type File struct {
	Path  string      `json:"path"` // clean and task-relative, or ../alloc/...
	Data  []byte      `json:"data"`
	Mode  fs.FileMode `json:"mode"`
	Owner Owner       `json:"owner"`

	// Private is for a file whose job gives no mode. Whatever Mode says, its task can
	// read it, and in the shared folder the other tasks of the group too. If it is
	// open to all, and its task has not been admitted, it stays so until then.
	Private bool `json:"private,omitempty"`
}

// Files are the files of one resource. Their JSON form is stored.
type Files struct {
	// Folder, if set, directly holds all of List, and they switch together: each
	// NAME is a link to ..data/NAME, and ..data a link to one version of them all.
	Folder string `json:"folder,omitempty"`
	List   []File `json:"list,omitempty"`
}

// check refuses paths that could name anything but a file of the task.
func (f Files) check(d Dir) error {
	if f.Folder != "" && !d.contains(f.Folder) {
		return fmt.Errorf("folder %q is not a clean path within the task's directories", f.Folder)
	}
	for _, file := range f.List {
		if !d.contains(file.Path) {
			return fmt.Errorf("%q is not a clean path within the task's directories", file.Path)
		}
		if isLayout(file.Path) {
			return fmt.Errorf("%q is one of the task's directories, and cannot be a file", file.Path)
		}
		if f.Folder == "" {
			continue
		}
		if path.Dir(file.Path) != f.Folder {
			return fmt.Errorf("%q is not directly inside %q", file.Path, f.Folder)
		}
		if strings.HasPrefix(path.Base(file.Path), reservedPrefix) {
			return fmt.Errorf("%q: names that begin with %q are reserved in %q", file.Path, reservedPrefix, f.Folder)
		}
	}
	return nil
}

func (d Dir) contains(rel string) bool {
	_, rest := d.split(rel)
	return path.Clean(rel) == rel && filepath.IsLocal(rest) && !strings.ContainsRune(rel, 0)
}

// Scope says what a Read may reach.
type Scope struct {
	// Task's own directories may be read. A link in them reaches nothing else,
	// whatever the other fields say.
	Task Dir

	// User is the task's. A file in its directories is read only if that user could
	// read it, where AsUser is set or a link in them leads to it.
	User   string
	AsUser bool

	// Folders may be read, and links may lead from one to another.
	Folders []string

	// Anywhere stands for every folder. It is for paths that a job file itself names.
	Anywhere bool

	// Deny lists files and folders that are never read, Task's directories aside.
	Deny []string

	// Volumes allow nothing by themselves. A link in one reaches nothing outside it.
	Volumes Writable
}

// allows reports whether a clean path is in scope, taking it as written.
func (s Scope) allows(abs string) bool {
	if _, own := s.Task.Rel(abs); own {
		return true
	}
	return holder(s.Deny, abs) == "" && (s.Anywhere || holder(s.Folders, abs) != "")
}

// holder returns the first of dirs that is or holds abs, or "".
func holder(dirs []string, abs string) string {
	for _, dir := range dirs {
		if _, ok := below(filepath.Clean(dir), abs); ok {
			return dir
		}
	}
	return ""
}
