package process

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/internal/cgroup"
	"github.com/reconcile/reconcile/plugins/internal/proc"
	"github.com/reconcile/reconcile/plugins/lineage"
)

// program is a process to be started.
//
// os/exec cannot do it: nothing can happen between its fork and its exec, where
// the process must record itself, take its mark and enter its sandbox. A helper
// program could, at the price of a second exec for each task.
type program struct {
	path      string
	argv, env []string
	dir       string
	stdio     [3]*os.File
	user      *syscall.Credential
	userName  string
	mark      lineage.Mark
	sandbox   *Sandbox
	cgroup    cgroup.Group

	// A process makes mounts, or enters the namespace of beside, or neither.
	mounts mountTable
	beside *proc.Handle
	layout *Layout // nil without a view

	// trial has the process exit where it would exec.
	trial bool

	// record, if set, gets the process's /proc/self/stat before it may exec.
	record *os.File

	// terminal makes its standard input its controlling terminal.
	terminal bool

	// mortal has the process killed if the driver dies.
	mortal bool

	// relay, if set, is a socket that is sent the listener for the process's signals.
	relay *os.File
}

// spawn returns once the process has exec'd, or with the reason why it did not.
func (p *program) spawn(pool *fdPool) (*proc.Handle, error) {
	var report [2]int
	if err := unix.Pipe2(report[:], unix.O_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("pipe2", err)
	}
	reader := os.NewFile(uintptr(report[0]), "report")
	defer reader.Close()

	var pins runtime.Pinner
	defer pins.Unpin()
	c, pid, err := p.fork(&pins, pool, report[1])
	_ = unix.Close(report[1])
	if err != nil {
		return nil, err
	}

	// An exec closes the pipe with nothing in it.
	var failed failure
	var h *proc.Handle
	if n, _ := reader.Read(unsafe.Slice((*byte)(unsafe.Pointer(&failed)), unsafe.Sizeof(failed))); n > 0 {
		err = p.explain(c, failed)
	} else if h, err = proc.Open(int(pid)); err == nil {
		return h, nil
	}
	// The pid is safe to use, being that of an unreaped child.
	_ = unix.Kill(-int(pid), unix.SIGKILL)
	for {
		if _, waitErr := unix.Wait4(int(pid), nil, 0, nil); !errors.Is(waitErr, unix.EINTR) {
			return nil, err
		}
	}
}

// fork returns once the child has exec'd or ended.
func (p *program) fork(pins *runtime.Pinner, pool *fdPool, report int) (*child, uintptr, error) {
	set := pool.take()
	defer pool.give(set)
	c, err := p.plan(pins, pool, set)
	if err != nil {
		return nil, 0, err
	}
	if c.report = set.carry(uintptr(report)); set.err != nil {
		return nil, 0, set.err
	}

	defer runtime.KeepAlive(p)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	pid, errno := uintptr(0), unix.EINVAL
	if pool.usable {
		pid, errno = c.fork(unix.CLONE_FILES)
	}
	if errno == unix.EINVAL { // an emulator may share descriptors among threads only
		pid, errno = c.fork(0)
	}
	if errno != 0 {
		return nil, 0, os.NewSyscallError("fork", errno)
	}
	return c, pid, nil
}

// plan lays out each system call of the child, with its arguments pinned.
func (p *program) plan(pins *runtime.Pinner, pool *fdPool, set *fdSet) (*child, error) {
	argv, argvErr := syscall.SlicePtrFromStrings(p.argv)
	env, envErr := syscall.SlicePtrFromStrings(p.env)
	if err := errors.Join(argvErr, envErr); err != nil {
		return nil, err
	}

	c := &child{steps: make([]step, 0, 16)}
	pins.Pin(c)
	if p.record != nil {
		c.record, c.statPath = p.record.Fd(), pinString(pins, "/proc/self/stat")
	}

	c.add("start a session", unix.SYS_SETSID)
	if p.mark != 0 {
		limit := &unix.Rlimit{Cur: uint64(p.mark), Max: unix.RLIM_INFINITY}
		c.add("mark the process", unix.SYS_PRLIMIT64, 0, unix.RLIMIT_LOCKS, pin(pins, limit))
	}
	if pool.usable {
		c.add("leave the driver's descriptors", unix.SYS_CLOSE_RANGE, uintptr(pool.top+1), 1<<32-1, unix.CLOSE_RANGE_UNSHARE)
	}
	for target, file := range p.stdio {
		c.add("connect the standard streams", unix.SYS_DUP3, set.carry(file.Fd()), uintptr(target))
	}
	if p.terminal {
		c.add("take the terminal", unix.SYS_IOCTL, 0, unix.TIOCSCTTY)
	}
	// Against descriptors that the driver itself inherited. Before Linux 5.11 this fails.
	c.add(optional, unix.SYS_CLOSE_RANGE, 3, 1<<32-1, unix.CLOSE_RANGE_CLOEXEC)
	for _, dir := range p.cgroup {
		c.write(pins, "enter the cgroup "+dir, dir+"/cgroup.procs", "0")
	}
	if len(p.mounts) > 0 {
		p.mounts.plan(c, pins)
	}
	if p.beside != nil {
		if err := p.beside.Control(func(fd int) error {
			c.add("enter the task's mount namespace", unix.SYS_SETNS, set.carry(uintptr(fd)), namespaces())
			return nil
		}); err != nil {
			return nil, err
		}
	}
	if p.trial {
		c.add(optional, unix.SYS_EXIT_GROUP)
	}
	var ruleset uintptr
	if s := p.sandbox; s != nil && s.Ruleset != nil {
		ruleset = set.carry(s.Ruleset.Fd())
		planRules(c, pins, ruleset, s.Inside)
	}
	if u := p.user; u != nil {
		groups := append([]uint32{u.Gid}, u.Groups...)
		c.add(becomeUser, unix.SYS_SETGROUPS, uintptr(len(groups)), pin(pins, &groups[0]))
		c.add(becomeUser, unix.SYS_SETGID, uintptr(u.Gid))
		c.add(becomeUser, unix.SYS_SETUID, uintptr(u.Uid))
	}
	c.add(enterDir, unix.SYS_CHDIR, pinString(pins, p.dir))
	if s := p.sandbox; s != nil {
		// With no_new_privs, not even root gets its capabilities back by an exec.
		c.add("drop capabilities", unix.SYS_CAPSET,
			pin(pins, &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}), pin(pins, new([2]unix.CapUserData)))
		c.add("set no_new_privs", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
		if s.Ruleset != nil {
			c.add("apply the Landlock rules", unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset)
		}
		if s.RelaySignals && p.relay != nil {
			planRelay(c, pins, set.carry(p.relay.Fd()))
		}
		if len(s.Filter) > 0 {
			filter := &unix.SockFprog{Len: uint16(len(s.Filter)), Filter: (*unix.SockFilter)(unsafe.Pointer(&s.Filter[0]))}
			c.add("apply the seccomp filter", unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, pin(pins, filter))
		}
	}
	if p.mortal {
		// This comes late, as a change of user would undo it.
		c.add("tie the process to the driver", unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL))
	}
	c.add("unblock signals", unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, pin(pins, new(uint64)), 0, sigsetSize)
	c.add(execute, unix.SYS_EXECVE, pinString(pins, p.path), pin(pins, &argv[0]), pin(pins, &env[0]))
	return c, nil
}

// pin returns an address that stays good, with all that it points to, until Unpin.
func pin[T any](pins *runtime.Pinner, p *T) uintptr {
	pins.Pin(p)
	return uintptr(unsafe.Pointer(p))
}

// pinString is [pin] for a C string.
func pinString(pins *runtime.Pinner, s string) uintptr { return pin(pins, &[]byte(s + "\x00")[0]) }

// add returns the new step, which is good until the next is added.
func (c *child) add(what string, trap uintptr, args ...uintptr) *step {
	s := step{what: what, trap: trap}
	copy(s.args[:], args)
	c.steps = append(c.steps, s)
	return &c.steps[len(c.steps)-1]
}

// addOn adds a step whose first argument is the result of an earlier one.
func (c *child) addOn(first *int32, what string, trap uintptr, rest ...uintptr) {
	s := c.add(what, trap)
	s.first = first
	copy(s.args[1:], rest)
}

// write adds the steps that write to a file of the kernel's, at an absolute path.
func (c *child) write(pins *runtime.Pinner, what, path, text string) {
	fd := new(int32)
	c.add(what, unix.SYS_OPENAT, 0, pinString(pins, path), unix.O_WRONLY|unix.O_CLOEXEC).result = fd
	c.addOn(fd, what, unix.SYS_WRITE, pinString(pins, text), uintptr(len(text)))
}

// The steps that are treated apart.
const (
	optional   = ""
	becomeUser = "switch user"
	enterDir   = "enter the working directory"
	execute    = "execute"
)

func (p *program) explain(c *child, f failure) error {
	if f.step < 0 {
		return fmt.Errorf("record the process in %s: %w", p.record.Name(), f.errno)
	}
	what, hint := c.steps[f.step].what, ""
	switch what {
	case becomeUser:
		what = fmt.Sprintf("switch to uid %d and gid %d", p.user.Uid, p.user.Gid)
		if os.Geteuid() != 0 {
			hint = " (only root can run a task as another user)"
		}
	case enterDir:
		what += " " + p.dir
		hint = p.closedHint(p.dir, f.errno)
		if hint == "" && f.errno == unix.EACCES {
			hint = " (the task's user must be able to pass through it and each folder above it)"
		}
	case execute:
		what += " " + p.path
		switch hint = p.closedHint(p.path, f.errno); {
		case hint != "":
		case f.errno == unix.ENOENT:
			hint = " (the file is there, so its interpreter is missing)"
		case f.errno == unix.ENOEXEC:
			hint = " (a script needs a #! line)"
		case f.errno == unix.E2BIG:
			hint = " (an argument or variable holds at most 128 KiB)"
		case f.errno == unix.EACCES && p.sandbox != nil:
			hint = " (it or its interpreter may lie outside the sandbox)"
		}
	}
	err := fmt.Errorf("cannot %s: %w%s", what, f.errno, hint)
	if f.errno.Temporary() || f.errno == unix.ENOMEM || f.errno == unix.ETXTBSY {
		return err
	}
	return fatalf("%w", err)
}

// closedHint names the folder that is in the way. Where it is covered, what
// it holds seems not to exist.
func (p *program) closedHint(path string, errno syscall.Errno) string {
	if errno == unix.EACCES || errno == unix.ENOENT && (len(p.mounts) > 0 || p.beside != nil) {
		if closed := p.obstacle(path); closed != "" {
			return fmt.Sprintf(" (the folder %s is closed to user %q)", closed, p.userName)
		}
	}
	return ""
}
