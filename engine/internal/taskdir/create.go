package taskdir

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"sync"
)

const (
	parentMode fs.FileMode = 0o711
	folderMode fs.FileMode = 0o755
)

// layout gives the mode of each folder that Create makes, by task-relative path.
// The sticky bit keeps tasks from swapping the folders in alloc, above all logs,
// where a driver writes with the engine's rights.
var layout = map[string]fs.FileMode{
	".":                   folderMode,
	"local":               folderMode,
	secretsName:           0o700,
	"tmp":                 0o711,
	allocPrefix:           folderMode | fs.ModeSticky,
	allocPrefix + "/data": folderMode,
	allocPrefix + "/logs": folderMode,
	allocPrefix + "/tmp":  folderMode | fs.ModeSticky,
}

func isLayout(rel string) bool { return layout[rel] != 0 }

// makingParents keeps one task from finding a parent that another has made and
// not yet opened to traversal.
var makingParents sync.Mutex

// Create syncs nothing: after a power loss it is called again.
func (disk) Create(d Dir, owner Owner) error {
	if err := errors.Join(writable(), d.check()); err != nil {
		return err
	}
	if err := makeParents(filepath.Dir(d.Path)); err != nil {
		return err
	}
	group, err := openTop(filepath.Dir(d.Path))
	if err != nil {
		return err
	}
	defer group.Close()
	if err := createOwn(group, filepath.Base(d.Path), owner); err != nil {
		return failed("create", d.Path, err)
	}
	return failed("create", d.Alloc(), createShared(group, owner))
}

func (d Dir) check() error {
	if !filepath.IsAbs(d.Path) {
		return fmt.Errorf("task directory %q is not absolute", d.Path)
	}
	if filepath.Base(d.Path) == allocName {
		return fmt.Errorf("a task cannot be named %q: that is the group's shared folder", allocName)
	}
	return nil
}

// makeParents is os.MkdirAll, whatever the umask.
func makeParents(dir string) error {
	makingParents.Lock()
	defer makingParents.Unlock()
	var mkdir func(string) error
	mkdir = func(dir string) error {
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := mkdir(filepath.Dir(dir)); err != nil {
			return err
		}
		if err := os.Mkdir(dir, parentMode); err != nil {
			return err
		}
		return os.Chmod(dir, parentMode)
	}
	return mkdir(dir)
}

func createOwn(group *os.Root, name string, owner Owner) error {
	task, err := makeFolder(group, name, owner, layout["."])
	if err != nil {
		return err
	}
	defer task.Close()
	if err := claim(task, ".", owner); err != nil {
		return err
	}
	for _, name := range []string{"local", secretsName, "tmp"} {
		if madePlainly(task, name, owner, layout[name]) {
			continue
		}
		folder, err := makeFolder(task, name, owner, layout[name])
		if err != nil {
			return err
		}
		err = claim(folder, name, owner)
		folder.Close()
		if err != nil {
			return err
		}
	}
	return nil
}

// claim hands one of the task's folders to its user. The mode is then the task's
// to change, except that of secrets.
func claim(folder *os.Root, rel string, owner Owner) error {
	info, err := folder.Stat(".")
	if err != nil {
		return err
	}
	if ownedBy(info, owner) && (rel != secretsName || info.Mode().Perm() == layout[rel]) {
		return nil
	}
	if owner.UID < 0 {
		owner.UID = os.Geteuid()
	}
	return withFolder(folder, func(f *os.File) error { return setAccess(f, owner, layout[rel]) })
}

// sharing has the tasks of a group take turns at its alloc folder. Otherwise one could
// drop another's entry from the access control list, or void it by setting the mode.
var sharing [64]sync.Mutex

func createShared(group *os.Root, user Owner) error {
	turn := &sharing[crc32.ChecksumIEEE([]byte(group.Name()))%uint32(len(sharing))]
	turn.Lock()
	defer turn.Unlock()
	alloc, err := makeFolder(group, allocName, Engine, layout[allocPrefix])
	if err != nil {
		return err
	}
	defer alloc.Close()
	for _, name := range []string{"data", "logs", "tmp"} {
		mode := layout[path.Join(allocPrefix, name)]
		if !isGuest(user) && madePlainly(alloc, name, Engine, mode) {
			continue
		}
		folder, err := makeFolder(alloc, name, Engine, mode)
		if err != nil {
			return err
		}
		if name != "logs" {
			err = share(folder, user)
		}
		folder.Close()
		if err != nil {
			return err
		}
	}
	return share(alloc, user)
}

// madePlainly reports whether name is a folder with the given owner and mode, and makes
// it if that owner is the engine. It is the usual case, at a third of makeFolder's calls.
func madePlainly(root *os.Root, name string, owner Owner, mode fs.FileMode) bool {
	info, err := root.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) && owner == Engine {
		// No other user can put a link here, between the two.
		if root.Mkdir(name, mode.Perm()) != nil {
			return false
		}
		if err = root.Chmod(name, mode); err != nil {
			_ = root.Remove(name) // left in place, it would pass for finished
		}
		return err == nil
	}
	return err == nil && info.IsDir() && hasAccess(info, File{Owner: owner, Mode: mode})
}

// makeFolder opens the folder name in root. If anything else is there, or
// nothing, it first makes one with the given owner and mode.
func makeFolder(root *os.Root, name string, owner Owner, mode fs.FileMode) (*os.Root, error) {
	folder, err := enter(root, name)
	if !absent(err) {
		return folder, err
	}
	if errors.Is(err, errNotFolder) {
		if err := root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	// Another resource of the task may be making the same folder.
	if err := root.Mkdir(name, mode.Perm()); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	if folder, err = enter(root, name); err != nil {
		return nil, err
	}
	if info, err := folder.Stat("."); err == nil && hasAccess(info, File{Owner: owner, Mode: mode}) {
		return folder, nil
	}
	if err := withFolder(folder, func(f *os.File) error { return setAccess(f, owner, mode) }); err != nil {
		folder.Close()
		// Left in place, it would pass for finished the next time.
		_ = root.Remove(name)
		return nil, err
	}
	return folder, nil
}

// makePath opens a task-relative folder, making what is missing for owner.
func (d Dir) makePath(rel string, owner Owner) (*os.Root, error) {
	top, rest := d.split(rel)
	root, err := openTop(top)
	if errors.Is(err, fs.ErrNotExist) {
		if err = (disk{}).Create(d, owner); err == nil {
			root, err = openTop(top)
		}
	}
	if err != nil {
		return nil, err
	}
	at, _ := d.Rel(top)
	return descend(root, rest, func(root *os.Root, name string) (*os.Root, error) {
		at = path.Join(at, name)
		mode, standard := layout[at]
		if !standard {
			mode = folderMode
		}
		return makeFolder(root, name, owner, mode)
	})
}
