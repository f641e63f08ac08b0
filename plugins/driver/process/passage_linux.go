package process

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// passage lets a sandboxed process reach its own directories through a folder
// that is closed to its user, as /root is to nobody. In a mount namespace of its
// own, that folder is covered by one that holds only the way to them.
type passage struct {
	closed string
	dirs   []string
	mounts []*os.File // a detached copy of each of dirs
}

// openPassage returns nil if the user needs none.
func openPassage(user *syscall.Credential, own []string) (*passage, error) {
	p := new(passage)
	for _, dir := range own {
		dir, err := filepath.EvalSymlinks(dir)
		if err != nil {
			return nil, err
		}
		closed := closedAbove(dir, user)
		if closed != "" && (p.closed == "" || p.closed == closed) {
			p.closed, p.dirs = closed, append(p.dirs, dir)
		}
	}
	if p.closed == "" {
		return nil, nil
	}
	for _, dir := range p.dirs {
		fd, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
		if err != nil {
			closeAll(p.mounts)
			return nil, fatalf("uid %d cannot pass through %s to the task's directory, and no mount can lead it there (%w): "+
				"run chmod o+x on that folder, or move the data directory", user.Uid, p.closed, err)
		}
		p.mounts = append(p.mounts, os.NewFile(uintptr(fd), dir))
	}
	return p, nil
}

// closedAbove returns the highest folder above dir that the user cannot search.
func closedAbove(dir string, user *syscall.Credential) (closed string) {
	for dir = filepath.Dir(dir); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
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
		if st.Mode&search == 0 {
			closed = dir
		}
	}
	return closed
}

// plan adds the steps that build the passage, which need root.
func (p *passage) plan(c *child, pins *runtime.Pinner, l *lane) {
	what := "mount a passage through " + p.closed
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
		c.add(what, unix.SYS_MOVE_MOUNT, l.carry(p.mounts[i].Fd()), pinString(pins, ""), 0, pinString(pins, dir), unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
}
