package process

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"syscall"

	"github.com/reconcile/reconcile/plugins/internal/proc"
)

// maxStat holds any /proc/PID/stat.
const maxStat = 2048

// stat is what is needed of /proc/PID/stat.
type stat struct {
	pid, parent int
	start       uint64

	// Sets of the signals up to 31, in which signal 1 is the lowest bit.
	blocked, ignored, caught uint64

	exit      syscall.WaitStatus // of a zombie
	exitKnown bool
}

// identity names one process for as long as the machine runs.
type identity struct {
	pid   int
	start uint64
}

func (st stat) identity() identity { return identity{st.pid, st.start} }

// handles reports whether the process acts on a signal itself. One that blocks it may be
// waiting for it in sigwait or on a signalfd.
func (st stat) handles(sig syscall.Signal) bool { return (st.caught|st.blocked)>>(sig-1)&1 != 0 }

func (st stat) ignores(sig syscall.Signal) bool { return st.ignored>>(sig-1)&1 != 0 }

func readStat(pid int) (stat, error) {
	var buf [maxStat]byte
	data, err := proc.Read(pid, "stat", buf[:])
	if err != nil {
		return stat{}, err
	}
	return parseStat(data)
}

func parseStat(line []byte) (stat, error) {
	// The second field is the command's name in brackets, and may hold anything.
	pid, _, _ := bytes.Cut(line, []byte(" "))
	rest := strings.Fields(string(line[bytes.LastIndexByte(line, ')')+1:]))
	if len(rest) < 50 {
		return stat{}, errors.New("a process's stat is cut short")
	}
	field := func(number int) string { return rest[number-3] } // as proc(5) counts

	var st stat
	var exit int
	var errs [7]error
	st.pid, errs[0] = strconv.Atoi(string(pid))
	st.parent, errs[1] = strconv.Atoi(field(4))
	st.start, errs[2] = strconv.ParseUint(field(22), 10, 64)
	exit, errs[3] = strconv.Atoi(field(52))
	st.blocked, errs[4] = strconv.ParseUint(field(32), 10, 64)
	st.ignored, errs[5] = strconv.ParseUint(field(33), 10, 64)
	st.caught, errs[6] = strconv.ParseUint(field(34), 10, 64)
	// A reader that may not trace the process sees zero for both the exit code and
	// wchan, which is otherwise set.
	st.exit, st.exitKnown = syscall.WaitStatus(exit), field(3) == "Z" && (exit != 0 || field(35) != "0")
	return st, errors.Join(errs[:]...)
}
