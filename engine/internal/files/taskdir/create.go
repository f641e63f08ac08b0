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

var ownFolders = []string{"local", secretsName, "tmp"}

func isLayout(rel string) bool { return layout[rel] != 0 }

// makingParents keeps one task from finding a parent that another has made and
// not yet opened to traversal.
var makingParents sync.Mutex

// Create syncs nothing: after a power loss it is called again.
func (disk) Create(d Dir, owner Owner) error {
	if err := errors.Join(writable(), d.check()); err != nil {
		return err
	}
	d.handover().RLock()
	defer d.handover().RUnlock()
	return create(d, owner, true)
}

func create(d Dir, owner Owner, withAlloc bool) error {
	if err := makeParents(filepath.Dir(d.Path)); err != nil {
		return err
	}
	if err := d.createOwn(owner); err != nil || !withAlloc {
		return failed("create", d.Path, err)
	}
	return d.shareAlloc(owner, false)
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

func (d Dir) createOwn(owner Owner) error {
	group, err := openTop(filepath.Dir(d.Path))
	if err != nil {
		return err
	}
	defer group.Close()
	s := d.standing()
	topOwner, topMode := owner, layout["."]
	if s.gated {
		topOwner = Engine
	}
	if s.Container {
		topMode = gateMode // if the task is no container now, Admit opens it
	}
	holder, err := d.ensureHolder(s.Container)
	if err != nil {
		return err
	}
	task, err := makeFolder(group, d.name(), topOwner, topMode)
	if err != nil {
		return err
	}
	defer task.Close()
	if err := claim(task, ".", topOwner, topMode); err != nil {
		return err
	}
	owner = s.ownerFor(owner)
	for _, name := range ownFolders {
		if name != secretsName || holder == "" {
			err = makeOwn(task, name, owner, s.modeOf(name))
		} else if err = makeHeld(holder, owner, s.modeOf(name)); err == nil {
			err = d.linkSecrets(task, holder)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func makeOwn(parent *os.Root, name string, owner Owner, mode fs.FileMode) error {
	if ensureFolder(parent, name, owner, mode) {
		return nil
	}
	folder, err := makeFolder(parent, name, owner, mode)
	if err != nil {
		return err
	}
	defer folder.Close()
	return claim(folder, name, owner, mode)
}

func makeHeld(holder string, owner Owner, mode fs.FileMode) error {
	root, err := openTop(holder)
	if err != nil {
		return err
	}
	defer root.Close()
	return makeOwn(root, secretsName, owner, mode)
}

// claim hands one of the task's folders to its user. The mode is then the task's
// to change, except that of secrets.
func claim(folder *os.Root, rel string, owner Owner, mode fs.FileMode) error {
	info, err := folder.Stat(".")
	if err != nil {
		return err
	}
	if ownedBy(info, owner) && (rel != secretsName || info.Mode().Perm() == mode) {
		return nil
	}
	return withFolder(folder, func(f *os.File) error { return setAccess(f, owner.orEngine(), mode) })
}

// sharing has the tasks of a group take turns at its alloc folder. Otherwise one could
// drop another's entry from the access control list, or void it by setting the mode.
var sharing [64]sync.Mutex

// shareAlloc makes the shared folder, for all of the group to write to. Only for a
// start does it shut others out, or fail if it cannot: a live process is left as it is.
func (d Dir) shareAlloc(owner Owner, starting bool) (err error) {
	defer func() { err = failed("create", d.Alloc(), err) }()
	group, err := openTop(filepath.Dir(d.Path))
	if err != nil {
		return err
	}
	defer group.Close()
	turn := &sharing[crc32.ChecksumIEEE([]byte(group.Name()))%uint32(len(sharing))]
	turn.Lock()
	defer turn.Unlock()

	writers, _ := d.neighbours(owner)
	alloc, err := makeFolder(group, allocName, Engine, layout[allocPrefix])
	if err != nil {
		return err
	}
	defer alloc.Close()
	for _, name := range []string{"data", "logs", "tmp"} {
		mode := layout[path.Join(allocPrefix, name)]
		if writers.none() && ensureFolder(alloc, name, Engine, mode) {
			continue
		}
		folder, err := makeFolder(alloc, name, Engine, mode)
		if err != nil {
			return err
		}
		if name != "logs" {
			err = share(folder, mode, writers, starting)
		}
		folder.Close()
		if err != nil {
			return err
		}
	}
	return share(alloc, layout[allocPrefix], writers, starting)
}

// share lets guests write to a folder of the given mode, and with only set, no others.
func share(root *os.Root, mode fs.FileMode, writers guests, only bool) error {
	info, err := root.Stat(".")
	if err != nil || (writers.none() && (!only || hasAccess(info, File{Owner: Engine, Mode: mode}))) {
		return err
	}
	return withFolder(root, func(folder *os.File) error {
		if err := setWriters(folder, writers, only); !errors.Is(err, errNoACL) {
			return err
		}
		if !only {
			return nil
		}
		owner, grouped, err := writers.asOwner(Engine)
		if err != nil {
			return err
		}
		if grouped {
			mode |= 0o070
		}
		return setAccess(folder, owner.orEngine(), mode)
	})
}

// ensureFolder reports whether name is a folder with the given owner and mode, and makes
// it if that owner is the engine. It is the usual case, and as it opens nothing it takes
// a third of the system calls of makeFolder.
func ensureFolder(root *os.Root, name string, owner Owner, mode fs.FileMode) bool {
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
func (d Dir) makePath(s standing, rel string, owner Owner) (*os.Root, error) {
	top, rest := d.split(rel)
	at, _ := d.Rel(top)
	shared := top != d.Path
	root, err := openTop(top)
	if err == nil && inSecrets(rel) && d.recordedHolder() != "" {
		if root.Close(); d.secretsAreAstray() {
			err = fs.ErrNotExist
		} else {
			root, err = openTop(d.recordedHolder())
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		if err = d.check(); err == nil {
			err = create(d, d.member(owner).owner, true)
		}
		if err == nil {
			top, _ = d.locate(rel)
			root, err = openTop(top)
		}
	}
	if err != nil {
		return nil, err
	}
	if self := d.member(owner); self.container && shared && owner == Engine {
		owner = self.owner // its files there are the engine's, but it may add its own beside them
	}
	return descend(root, rest, func(root *os.Root, name string) (*os.Root, error) {
		at = path.Join(at, name)
		mode, standard := layout[at]
		if !standard {
			mode = folderMode
		} else if !shared {
			mode = s.modeOf(at)
		}
		return makeFolder(root, name, owner, mode)
	})
}
