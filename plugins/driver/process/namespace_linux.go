package process

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/proc"
)

// plan adds the steps that make the namespace. Its paths are all absolute, so the folder
// descriptors of the calls go unused.
func (t mountTable) plan(c *child, pins *runtime.Pinner) {
	str := func(s string) uintptr { return pinString(pins, s) }
	c.add("make a mount namespace", unix.SYS_UNSHARE, namespaces())
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		c.write(pins, "set up a user namespace", "/proc/self/setgroups", "deny")
		c.write(pins, "set up a user namespace", "/proc/self/uid_map", fmt.Sprintf("%d %d 1", uid, uid))
		c.write(pins, "set up a user namespace", "/proc/self/gid_map", fmt.Sprintf("%d %d 1", gid, gid))
	}
	// From here on no mount spreads back to the host.
	c.add("keep mounts from the host", unix.SYS_MOUNT, 0, str("/"), 0, unix.MS_REC|unix.MS_SLAVE)

	// Every source is taken before anything covers it. An entry of a copied folder that
	// has gone, or that cannot be mounted, stays empty.
	targets, empty := slices.Sorted(maps.Keys(t)), str("")
	trees, whats := make([]int32, len(targets)), make([]string, len(targets))
	for i, target := range targets {
		m := t[target]
		if m.kind != entry {
			whats[i] = "mount " + target
		}
		if m.kind == bound || m.kind == entry {
			c.add(whats[i], unix.SYS_OPEN_TREE, 0, str(m.source),
				unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT).result = &trees[i]
		}
		if m.attr != (unix.MountAttr{}) {
			c.addOn(&trees[i], whats[i], unix.SYS_MOUNT_SETATTR, empty, unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, pin(pins, &m.attr), unsafe.Sizeof(m.attr))
		}
	}

	const flags = unix.MS_NOSUID | unix.MS_NODEV
	tmpfs, umask, made := str("tmpfs"), new(int32), map[string]bool{}
	c.add(optional, unix.SYS_UMASK, 0).result = umask
	for i, target := range targets {
		m, what, path := t[target], whats[i], str(target)
		if target == "/" {
			// The new root can start out on any folder.
			c.add(what, unix.SYS_MOUNT, tmpfs, str("/proc"), tmpfs, flags, str("mode=0755"))
			c.add(what, unix.SYS_CHDIR, str("/proc"))
			c.add("change the root", unix.SYS_PIVOT_ROOT, str("."), str("."))
			c.add("change the root", unix.SYS_UMOUNT2, str("."), unix.MNT_DETACH)
			continue
		}
		if way, parent := t.holding(filepath.Dir(target)); parent != nil && parent.inMemory() {
			for name := range strings.SplitSeq(strings.TrimPrefix(target[len(way):], "/"), "/") {
				switch way = filepath.Join(way, name); {
				case made[way]:
				case way == target && m.kind == link:
					c.add(what, unix.SYS_SYMLINKAT, str(m.source), 0, path)
				case way == target && m.file:
					c.add(what, unix.SYS_MKNODAT, 0, path, unix.S_IFREG)
				default:
					c.add(what, unix.SYS_MKDIRAT, 0, str(way), 0o755)
				}
				made[way] = true
			}
		}
		switch m.kind {
		case bound, entry:
			c.addOn(&trees[i], what, unix.SYS_MOVE_MOUNT, empty, 0, path, unix.MOVE_MOUNT_F_EMPTY_PATH)
		case scratch:
			c.add(what, unix.SYS_MOUNT, tmpfs, path, tmpfs, flags, str("mode=1777"))
		case cover, copied:
			c.add(what, unix.SYS_MOUNT, tmpfs, path, tmpfs, flags, str("mode=0755"))
		}
	}
	for i, target := range targets {
		if kind := t[target].kind; kind == cover || kind == copied {
			// What was written there would be lost.
			c.add(whats[i], unix.SYS_MOUNT, 0, str(target), 0, unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|flags)
		}
	}
	c.addOn(umask, optional, unix.SYS_UMASK)
}

// namespaces returns those that a process needs for mounts of its own.
func namespaces() uintptr {
	if os.Geteuid() != 0 {
		return unix.CLONE_NEWNS | unix.CLONE_NEWUSER
	}
	return unix.CLONE_NEWNS
}

// planRules adds the steps that complete a ruleset, inside the namespace.
func planRules(c *child, pins *runtime.Pinner, ruleset uintptr, rules []PathRule) {
	for _, r := range rules {
		what := "open " + r.Path + " to the task"
		how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
		rule := &unix.LandlockPathBeneathAttr{Allowed_access: r.Access}
		c.add(what, unix.SYS_OPENAT2, 0, pinString(pins, r.Path), pin(pins, how), unsafe.Sizeof(*how)).result = &rule.Parent_fd
		c.add(what, unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, pin(pins, rule))
	}
}

// viewProbe finds out whether this host lets a process have a view. Nothing short of
// a try tells: containers, sysctls and security modules each refuse another step.
type viewProbe struct {
	mu      sync.Mutex
	done    bool
	refusal error
}

// refused returns why there can be no view. A second error means that it could not tell.
func (v *viewProbe) refused(s *supervisor) (refusal, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.done {
		return v.refusal, nil
	}
	trial := &program{trial: true, dir: "/", stdio: [3]*os.File{s.null, s.null, s.null}, mounts: mountTable{
		"/":     {kind: copied},
		"/proc": {source: "/proc", attr: unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}},
	}}
	child, err := trial.spawn(s.fds)
	switch {
	case err == nil:
		child.Reap()
		_ = child.Close()
	case errors.Is(err, driver.ErrFatal):
		v.refusal = errors.New(err.Error()) // it is not fatal to every task
	default:
		return nil, err
	}
	v.done = true
	return v.refusal, nil
}

// arrange gives a process that enters no other's namespace the mounts that it needs.
func (s *supervisor) arrange(p *program, spec driver.Task, command Command) error {
	confined := command.Confine != nil
	if command.View != nil {
		refusal, err := s.views.refused(s)
		if err != nil {
			return err
		}
		view, err := command.View(refusal)
		switch {
		case errors.Is(err, driver.ErrFatal) || err != nil && refusal == nil:
			return err
		case err != nil:
			s.log.Warn(err.Error(), "task", spec.Name)
		case refusal == nil:
			p.mounts, err = layOut(spec, view, p.user, confined)
			p.layout = p.mounts.layout()
			return err
		}
	}
	if p.user == nil {
		return nil
	}
	mounts, err := layOut(spec, View{}, p.user, confined)
	if len(mounts) > 0 {
		var tree int
		if tree, err = unix.OpenTree(unix.AT_FDCWD, spec.Dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE); err == nil {
			p.mounts = mounts
			return unix.Close(tree)
		}
		err = fatalf("user %q cannot pass through %s to the task's directory, and no mount can lead it there (%w): "+
			"run chmod o+x on that folder, or move the data directory", p.userName, slices.Min(slices.Collect(maps.Keys(mounts))), err)
	}
	if err != nil && !confined && !within(p.dir, spec.Dir) {
		// It works elsewhere, and may have no need of its directories.
		s.log.Warn("a task cannot reach its own files", "task", spec.Name, "error", err)
		return nil
	}
	return err
}

// noteMissingView is for a task that has failed without its view. What it looks for
// may be named in a file, where no driver sees it.
func (s *supervisor) noteMissingView() {
	refusal, _ := s.views.refused(s)
	s.viewsMissed.Do(func() {
		s.log.Warn("a task has failed, and may have looked for /local, /secrets, /alloc or /tmp, which take a mount namespace; "+
			"use NOMAD_TASK_DIR, NOMAD_SECRETS_DIR, NOMAD_ALLOC_DIR and TMPDIR on this host", "cause", refusal)
	})
}

func canEnter(process *proc.Handle) bool {
	_, err := statInside(process, "/")
	return err == nil
}

// statInside is [os.Stat] as a process would call it.
func statInside(process *proc.Handle, path string) (fs.FileInfo, error) {
	root, err := openFile(fmt.Sprintf("/proc/%d/root/.", process.PID), unix.O_PATH)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT}
	for {
		fd, err := unix.Openat2(int(root.Fd()), path, how)
		if errors.Is(err, unix.EAGAIN) { // a mount or a rename, anywhere, met a ".." in the path
			continue
		} else if err != nil {
			return nil, err
		}
		file := os.NewFile(uintptr(fd), path)
		info, err := file.Stat()
		return info, errors.Join(err, file.Close())
	}
}
