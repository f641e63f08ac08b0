package process

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// bindMounts lets a process reach its own directories through a folder
// that is closed to its user, as /root is to nobody. In a mount namespace of its
// own, that folder is covered by one that holds only the way to them.
type bindMounts struct {
	closed string
	dirs   []string
	mounts []*os.File // a detached copy of each of dirs
}

// openBindMounts sets p.binds if the user needs them.
func (p *program) openBindMounts(own ...string) error {
	if p.user == nil || os.Geteuid() != 0 || p.user.Uid == 0 && p.sandbox == nil {
		return nil
	}
	way := new(bindMounts)
	for _, dir := range own {
		dir, err := filepath.EvalSymlinks(dir)
		if err != nil {
			return err
		}
		// An access control list may open a folder, and then covering it would take
		// something from a process that no sandbox keeps out of it.
		closed := closedAbove(dir, p.user, func(dir string) bool { return p.sandbox == nil && hasACL(dir) })
		if closed != "" && (way.closed == "" || way.closed == closed) {
			way.closed, way.dirs = closed, append(way.dirs, dir)
		}
	}
	if way.closed == "" {
		return nil
	}
	for _, dir := range way.dirs {
		fd, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
		if err != nil {
			closeAll(way.mounts)
			return fatalf("user %q cannot pass through %s to the task's directory, and no mount can lead it there (%w): "+
				"run chmod o+x on that folder, or move the data directory", p.userName, way.closed, err)
		}
		way.mounts = append(way.mounts, os.NewFile(uintptr(fd), dir))
	}
	p.binds = way
	return nil
}

func hasACL(dir string) bool {
	size, err := unix.Getxattr(dir, "system.posix_acl_access", nil)
	return err == nil && size > 0
}

// closedAbove returns the highest folder above path whose mode does not let the
// user search it, and that is not excepted.
func closedAbove(path string, user *syscall.Credential, except func(dir string) bool) (closed string) {
	for dir := filepath.Dir(path); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		var st unix.Stat_t
		if unix.Stat(dir, &st) != nil {
			continue
		}
		search := uint32(0o001)
		if st.Uid == user.Uid {
			search = 0o100
		} else if st.Gid == user.Gid || slices.Contains(user.Groups, st.Gid) {
			search = 0o010
		}
		if st.Mode&search == 0 && !except(dir) {
			closed = dir
		}
	}
	return closed
}

// obstacle returns the folder that keeps the process from a path that exists, if one does.
func (p *program) obstacle(path string) string {
	resolved, err := filepath.EvalSymlinks(path)
	if p.user == nil || err != nil {
		return ""
	}
	leadsThere := func(path string) bool {
		return p.binds != nil && slices.ContainsFunc(p.binds.dirs, func(dir string) bool { return within(path, dir) })
	}
	for _, path := range []string{path, resolved} {
		if closed := closedAbove(path, p.user, func(string) bool { return leadsThere(path) }); closed != "" {
			return closed
		}
	}
	return ""
}

// plan adds the steps that make the mounts, which need root.
func (p *bindMounts) plan(c *child, pins *runtime.Pinner, set *fdSet, user string) {
	what := fmt.Sprintf("mount the task's directories for user %q below %s", user, p.closed)
	c.add(what, unix.SYS_UNSHARE, unix.CLONE_NEWNS)
	// From here on no mount spreads back to the host.
	c.add(what, unix.SYS_MOUNT, 0, pinString(pins, "/"), 0, unix.MS_REC|unix.MS_SLAVE)
	c.add(what, unix.SYS_MOUNT, pinString(pins, "tmpfs"), pinString(pins, p.closed), pinString(pins, "tmpfs"),
		unix.MS_NOSUID|unix.MS_NODEV, pinString(pins, "mode=0711"))

	// All paths are absolute, so the folder descriptors of these calls go unused.
	for _, dir := range p.dirs {
		way := p.closed
		for part := range strings.SplitSeq(strings.TrimPrefix(dir, p.closed+"/"), "/") {
			way = filepath.Join(way, part)
			c.add(optional, unix.SYS_MKDIRAT, 0, pinString(pins, way), 0o711) // the ways may overlap
			c.add(what, unix.SYS_FCHMODAT, 0, pinString(pins, way), 0o711)    // whatever the umask
		}
	}
	for i, dir := range p.dirs {
		c.add(what, unix.SYS_MOVE_MOUNT, set.carry(p.mounts[i].Fd()), pinString(pins, ""), 0, pinString(pins, dir), unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
}
