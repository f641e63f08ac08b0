package process

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/internal/proc"
)

// mark tells a task's processes from all others, without cgroups or privileges.
//
// It is kept as their soft RLIMIT_LOCKS. Linux has not enforced that limit since
// 2.4, yet hands it down through fork, exec, setsid and a change of user, and
// shows it to anyone. Its low bits number the task's scripts. Zero is no mark.
type mark uint64

const (
	scriptBits mark = 1<<16 - 1

	// Marks lie in [markBase, 2*markBase), far from any limit that someone means.
	markBase mark = 1 << 62
)

// newMark returns zero if a hard limit leaves no room for one.
func newMark() mark {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_LOCKS, &limit); err != nil || limit.Max != unix.RLIM_INFINITY {
		return 0
	}
	return (markBase + rand.N(markBase)) &^ scriptBits
}

func (m mark) valid() bool { return m >= markBase && m < 2*markBase }

func (m mark) task() mark { return m &^ scriptBits }

// script returns the mark of a task's nth script.
func (m mark) script(n uint32) mark {
	if !m.valid() {
		return 0
	}
	return m | (1 + mark(n)%scriptBits)
}

// markOf returns zero for a process that has no mark or is gone.
func markOf(pid int) mark {
	var limit unix.Rlimit
	if err := unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit); errors.Is(err, unix.EPERM) {
		var buf [maxStat]byte
		limits, _ := readProc(pid, "limits", buf[:])
		_, rest, _ := bytes.Cut(limits, []byte("Max file locks"))
		soft, _, _ := bytes.Cut(bytes.TrimSpace(rest), []byte(" "))
		limit.Cur, _ = strconv.ParseUint(string(soft), 10, 64)
	}
	if m := mark(limit.Cur); m.valid() {
		return m
	}
	return 0
}

// tree selects the processes of a task or a script: those with its mark or in
// its session, and their descendants.
type tree struct {
	mark mark

	// session is zero if its number may have passed to a bystander. It has not
	// while the leader is an unreaped child, or else while leader still runs.
	session int
	leader  *proc.Handle

	// leaderDead spares the search for the children of a zombie, which has none.
	leaderDead bool

	// seen are processes that an earlier search found, perhaps by a parent that has since ended.
	seen []stat
}

func (t tree) holds(pid, session int, m mark) bool {
	switch {
	case t.leaderDead && pid == t.session:
		return false
	case m != 0 && (m == t.mark || m.task() == t.mark):
		return true
	}
	return t.session != 0 && session == t.session && (t.leader == nil || !t.leader.Exited())
}
