//go:build amd64 || arm64 || riscv64

package exec

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/driver/process"
)

// The versions of Landlock from which it can do more.
const (
	referABI    = 2 // allow a rename or link from one folder to another
	truncateABI = 3 // refuse to truncate a file
	scopeABI    = 6 // keep signals and abstract sockets within the sandbox
	socketABI   = 9 // refuse to connect to a socket by its path
)

// landlockABI returns the kernel's version of Landlock. Tests have it claim an older one.
var landlockABI = func() (int, unix.Errno) {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	return int(abi), errno
}

// handledBy returns the rights that a sandbox withholds, of those that a version knows.
func handledBy(abi int) uint64 {
	access := rightsOf("rwxc") | unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK
	if abi < referABI {
		access &^= unix.LANDLOCK_ACCESS_FS_REFER
	}
	if abi < truncateABI {
		access &^= unix.LANDLOCK_ACCESS_FS_TRUNCATE
	}
	return access
}

var rights = map[rune]uint64{
	'r': unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR,
	'w': unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE,
	'x': unix.LANDLOCK_ACCESS_FS_EXECUTE,
	's': unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX, // for the task's own directories alone
	'c': unix.LANDLOCK_ACCESS_FS_MAKE_REG | unix.LANDLOCK_ACCESS_FS_MAKE_DIR | unix.LANDLOCK_ACCESS_FS_MAKE_SYM |
		unix.LANDLOCK_ACCESS_FS_MAKE_FIFO | unix.LANDLOCK_ACCESS_FS_MAKE_SOCK | unix.LANDLOCK_ACCESS_FS_REFER |
		unix.LANDLOCK_ACCESS_FS_REMOVE_FILE | unix.LANDLOCK_ACCESS_FS_REMOVE_DIR,
}

// fileRights are those that a rule may give on anything but a folder.
const fileRights = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_WRITE_FILE |
	unix.LANDLOCK_ACCESS_FS_TRUNCATE | unix.LANDLOCK_ACCESS_FS_EXECUTE

func rightsOf(modes string) (access uint64) {
	for _, mode := range modes {
		access |= rights[mode]
	}
	return access
}

// system is what every task may use. It names parts of /etc and /usr and not
// the whole, since job files and keys are kept there too.
var system = sync.OnceValue(func() []grant {
	var grants []grant
	for modes, patterns := range map[string]string{
		"rx": `/bin /sbin /lib /lib64 /usr/bin /usr/sbin /usr/lib /usr/lib64 /usr/libexec /usr/share
			/usr/local/bin /usr/local/sbin /usr/local/lib /usr/local/lib64 /usr/local/libexec /usr/local/share`,
		"r": `/etc/ld.so.* /etc/ld-musl-* /etc/passwd /etc/group /etc/nsswitch.conf /etc/os-release
			/etc/hosts /etc/host.conf /etc/resolv.conf /etc/gai.conf /etc/services /etc/protocols
			/etc/localtime /etc/timezone /etc/locale.alias /etc/mime.types
			/etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/openssl.cnf /etc/ca-certificates /etc/crypto-policies
			/etc/pki/ca-trust /etc/pki/tls/certs /etc/pki/tls/openssl.cnf /etc/java* /etc/perl /etc/python3*
			/proc /sys/devices/system/cpu /sys/fs/cgroup /sys/kernel/mm /dev/random /dev/urandom`,
		"rw": `/dev/null /dev/zero /dev/full`,
	} {
		for pattern := range strings.FieldsSeq(patterns) {
			paths := []string{pattern}
			if strings.Contains(pattern, "*") {
				paths, _ = filepath.Glob(pattern)
			}
			for _, path := range paths {
				grants = append(grants, grant{modes: modes, path: path})
			}
		}
	}
	return grants
})

func (p policy) confine(launch process.Launch) (process.Sandbox, error) {
	abi, errno := landlockABI()
	if errno != 0 {
		return process.Sandbox{}, driver.Errorf(driver.ErrFatal, "this kernel cannot confine a task (Landlock: %w): "+
			"exec needs Linux 5.13 or later with Landlock enabled, and raw_exec runs a task unconfined", errno)
	}
	// File modes keep only another, unprivileged user from the engine's sockets. The rest get
	// no Unix sockets, unless they need their own and Landlock can tell that from the others.
	anySocket := p.config.UnixSockets || launch.UID != 0 && launch.UID != os.Geteuid()
	ownSockets := !anySocket && p.workloadAPI != "" && abi >= socketABI
	if !anySocket && !ownSockets && !launch.Script && p.ownsWorkloadAPI() {
		return process.Sandbox{}, driver.Errorf(driver.ErrFatal, "the task could not reach its SPIFFE socket: it runs as root or as the engine's user, "+
			"and this kernel cannot open that socket to it without the engine's too (it has Landlock %d, and that takes %d); "+
			"run the engine as root and the task as another user, or set unix_sockets = true, which lets the task escape its sandbox", abi, socketABI)
	}
	filter, err := seccompFilter(abi, anySocket || ownSockets)
	if err != nil {
		return process.Sandbox{}, err
	}

	attr := unix.LandlockRulesetAttr{Handled_access_fs: handledBy(abi)}
	if ownSockets {
		attr.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
	}
	if abi >= scopeABI {
		attr.Scoped = unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET | unix.LANDLOCK_SCOPE_SIGNAL
	}
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return process.Sandbox{}, os.NewSyscallError("landlock_create_ruleset", errno)
	}
	r := &ruleset{file: os.NewFile(fd, "landlock"), handled: attr.Handled_access_fs, secretsRoot: p.secretsRoot(), layout: launch.Layout}
	if r.stateDir, err = filepath.EvalSymlinks(launch.StateDir); err == nil {
		err = p.fill(r, launch)
	}
	if err != nil {
		return process.Sandbox{}, errors.Join(err, r.file.Close())
	}
	return process.Sandbox{Ruleset: r.file, Inside: r.inside, Filter: filter, RelaySignals: abi >= scopeABI}, nil
}

func (p policy) fill(r *ruleset, launch process.Launch) error {
	for _, g := range system() {
		if err := r.allow(g, nil); err != nil && !errors.Is(err, os.ErrNotExist) && !errors.Is(err, os.ErrPermission) {
			return err
		}
	}
	for _, dir := range p.own() {
		if err := r.allow(grant{modes: "rwxcs", path: dir}, nil); err != nil {
			return err
		}
	}
	if launch.Layout != nil {
		if err := p.fillView(r, launch.Layout); err != nil {
			return err
		}
	}
	for _, fifo := range launch.Output {
		if err := r.add(int(fifo.Fd()), rightsOf("w")); err != nil {
			return err
		}
	}
	if launch.Terminal != nil {
		if err := r.add(int(launch.Terminal.Fd()), rightsOf("rw")); err != nil {
			return err
		}
		// For this process, /dev/tty is that terminal and no other.
		if err := r.allow(grant{modes: "rw", path: "/dev/tty"}, nil); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	for _, g := range p.unveiled {
		if p.owns(g.path) {
			continue // open already, and the task may have put a link there
		}
		if err := r.allow(g, p.plantable(g)); err != nil {
			return driver.Errorf(driver.ErrFatal, "unveil: %w", err)
		}
	}
	return nil
}

// fillView opens what only a view shows.
func (p policy) fillView(r *ruleset, layout *process.Layout) error {
	// Where these are mounted, the task directory is not above them.
	for _, f := range p.folders() {
		fd, err := unix.Open(f.source, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			continue // the task has replaced it
		}
		if err := errors.Join(r.add(fd, rightsOf("rwxcs")), unix.Close(fd)); err != nil {
			return err
		}
	}
	for _, dir := range layout.Scratch {
		r.inside = append(r.inside, process.PathRule{Path: dir, Access: rightsOf("rwxcs") & r.handled})
	}
	for _, m := range p.task.Mounts {
		g := grant{modes: "rwxc", path: m.Source}
		if m.ReadOnly {
			g.modes = "rx"
		}
		if r.secretsRoot != "" && within(r.secretsRoot, resolved(m.Source)) {
			return driver.Errorf(driver.ErrFatal, "the volume at %s holds the secrets of all tasks", m.Target)
		}
		if err := r.allow(g, nil); err != nil {
			return driver.Errorf(driver.ErrFatal, "the volume at %s: %w", m.Target, err)
		}
	}
	return nil
}

// plantable returns the unveiled folders above a path in which the task can
// create links.
func (p policy) plantable(g grant) (dirs []string) {
	for _, above := range p.unveiled {
		if strings.Contains(above.modes, "c") && within(g.path, above.path) {
			dirs = append(dirs, above.path)
		}
	}
	return dirs
}

type ruleset struct {
	file                  *os.File
	handled               uint64
	stateDir, secretsRoot string

	layout *process.Layout
	inside []process.PathRule
}

// allow adds a grant, whose path must not lead out of any of the bounds.
func (r *ruleset) allow(g grant, bounds []string) error {
	fd, err := unix.Open(g.path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: g.path, Err: err}
	}
	defer unix.Close(fd)

	target, err := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", fd))
	if err != nil {
		return err
	}
	if within(r.stateDir, target) {
		return driver.Errorf(driver.ErrFatal, "%s holds the data directory, so a task that may use it is not confined", g.path)
	}
	if r.layout == nil && r.secretsRoot != "" && within(r.secretsRoot, target) {
		return driver.Errorf(driver.ErrFatal, "%s holds the secrets of all tasks, and without a mount namespace they cannot be hidden", g.path)
	}
	for _, bound := range bounds {
		if dir, err := filepath.EvalSymlinks(bound); err != nil || !within(target, dir) {
			return fmt.Errorf("%s is a link out of %s, where the task can make links", g.path, bound)
		}
	}
	if r.layout != nil && slices.Contains(r.layout.Copies, target) {
		r.inside = append(r.inside, process.PathRule{Path: target, Access: rightsOf(g.modes) & r.handled})
	}
	return r.add(fd, rightsOf(g.modes))
}

func (r *ruleset) add(fd int, access uint64) error {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return os.NewSyscallError("fstat", err)
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		access &= fileRights
	}
	if access &= r.handled; access == 0 {
		return nil
	}
	rule := unix.LandlockPathBeneathAttr{Allowed_access: access, Parent_fd: int32(fd)}
	_, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, r.file.Fd(), unix.LANDLOCK_RULE_PATH_BENEATH,
		uintptr(unsafe.Pointer(&rule)), 0, 0, 0)
	if errno != 0 {
		return os.NewSyscallError("landlock_add_rule", errno)
	}
	return nil
}
