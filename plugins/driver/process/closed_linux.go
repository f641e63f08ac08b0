package process

import (
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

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

func hasACL(dir string) bool {
	size, err := unix.Getxattr(dir, "system.posix_acl_access", nil)
	return err == nil && size > 0
}

// obstacle returns the folder that keeps the process from a path that exists, if one does.
func (p *program) obstacle(path string) string {
	resolved, err := filepath.EvalSymlinks(path)
	if p.user == nil || err != nil {
		return ""
	}
	leadsThere := func(path string) bool {
		_, m := p.mounts.holding(path)
		return m != nil && m.kind == bound
	}
	for _, path := range []string{path, resolved} {
		if closed := closedAbove(path, p.user, func(string) bool { return leadsThere(path) }); closed != "" {
			return closed
		}
	}
	return ""
}
