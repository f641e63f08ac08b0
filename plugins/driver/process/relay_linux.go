package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/internal/proc"
	"github.com/reconcile/reconcile/plugins/lineage"
)

// relay lets a sandboxed script signal its task, and nothing else.
//
// Landlock can keep signals within a sandbox, but no process can join another's.
// So seccomp holds each of the script's signals and asks the driver, which itself
// sends those that are for the task. All others go on to Landlock. The relay only
// ever adds to what the sandbox allows, so a script gains nothing by evading it.
type relay struct {
	task   tree
	script lineage.Mark
}

// notification is struct seccomp_notif.
type notification struct {
	id     uint64
	caller uint32
	_      uint32
	call   int32
	_      uint32
	_      uint64
	args   [6]uint64
}

// verdict is struct seccomp_notif_resp.
type verdict struct {
	id    uint64
	_     int64
	_     int32
	flags uint32
}

// planRelay adds the steps by which a child has its signals held, and sends the
// listener for them through a socket. They fail below a supervisor that listens
// already, as some container managers do, and then nothing is relayed.
func planRelay(c *child, pins *runtime.Pinner, socket uintptr) {
	const equals = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: equals, K: unix.SYS_KILL, Jt: 1},
		{Code: equals, K: unix.SYS_PIDFD_SEND_SIGNAL, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_USER_NOTIF},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	rights := unix.UnixRights(-1)
	c.add(optional, unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
		pin(pins, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})).result = (*int32)(unsafe.Pointer(&rights[unix.CmsgLen(0)]))

	message := &unix.Msghdr{Control: &rights[0]}
	message.SetControllen(len(rights))
	c.add(optional, unix.SYS_SENDMSG, socket, pin(pins, message))
}

// startRelay serves a script that has just started, until none of its processes is left.
func (t *task) startRelay(socket int, script lineage.Mark) {
	listener, err := receiveFile(socket)
	if err != nil {
		t.s.log.Warn("a script will not be able to signal its task, as seccomp gave no listener", "id", t.id, "error", err)
		return
	}
	r := relay{task: t.liveTree(), script: script}
	t.s.workers.Go(func() {
		defer listener.Close()
		defer context.AfterFunc(t.s.ctx, func() { _ = listener.Close() })()
		if raw, err := listener.SyscallConn(); err == nil {
			_ = raw.Read(r.answerAll) // it fails when the driver closes
		}
	})
}

// receiveFile takes a descriptor that is waiting in a socket, for the runtime to poll.
func receiveFile(socket int) (*os.File, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(socket, nil, control, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("recvmsg", err)
	}
	if n < unix.CmsgLen(4) {
		return nil, errors.New("no descriptor arrived")
	}
	fd := int(*(*int32)(unsafe.Pointer(&control[unix.CmsgLen(0)])))
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), "seccomp"), nil
}

// answerAll answers the calls that wait, and reports whether no more can come.
func (r relay) answerAll(listener uintptr) (done bool) {
	for {
		// Receiving would block whatever the descriptor's flags.
		state := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		if _, err := unix.Poll(state, 0); errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil || state[0].Revents&unix.POLLIN == 0 {
			return err != nil || state[0].Revents&unix.POLLHUP != 0
		}
		var n notification
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&n)))
		if errno == unix.ENOENT || errno == unix.EINTR {
			continue
		} else if errno != 0 {
			return true
		}
		v := r.answer(n)
		// It fails only if the caller has died.
		_, _, _ = unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&v)))
	}
}

func (r relay) answer(n notification) verdict {
	v := verdict{id: n.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
	for _, pid := range n.targets() {
		if r.send(pid, syscall.Signal(int32(n.args[1]))) {
			v.flags = 0
		}
	}
	return v
}

// send signals a process if it is the task's, and not one that the script reaches by itself.
func (r relay) send(pid int, sig syscall.Signal) bool {
	h, err := proc.Open(pid)
	if err != nil {
		return false
	}
	defer h.Close()
	// Judged after the open: if the pid has changed hands since, the signal goes nowhere.
	session, err := unix.Getsid(pid)
	m := markOf(pid)
	return err == nil && (m == 0 || m != r.script) && r.task.holds(pid, session, m) && h.Signal(sig) == nil
}

// targets returns the processes that a call names.
func (n notification) targets() []int {
	first := int(int32(n.args[0]))
	switch {
	case n.call == unix.SYS_PIDFD_SEND_SIGNAL && n.args[2] == 0 && uint32(n.args[3]) == 0:
		return processBehind(n.caller, first)
	case n.call == unix.SYS_KILL && first > 0:
		return []int{first}
	case n.call == unix.SYS_KILL && first < -1:
		return groupMembers(-first)
	}
	return nil
}

// processBehind returns the process that another's descriptor stands for: a pidfd,
// or its folder in /proc.
func processBehind(owner uint32, fd int) []int {
	target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", owner, fd))
	number, isFolder := strings.CutPrefix(target, "/proc/")
	if !isFolder {
		info, _ := os.ReadFile(fmt.Sprintf("/proc/%d/fdinfo/%d", owner, fd))
		_, number, _ = strings.Cut(string(info), "\nPid:\t")
		number, _, _ = strings.Cut(number, "\n")
	}
	if pid, err := strconv.Atoi(number); err == nil && pid > 0 {
		return []int{pid}
	}
	return nil
}

func groupMembers(group int) (members []int) {
	pids, _ := listProcesses()
	for _, pid := range pids {
		if pgid, err := unix.Getpgid(pid); err == nil && pgid == group {
			members = append(members, pid)
		}
	}
	return members
}
