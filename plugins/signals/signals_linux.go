package signals

import (
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// The real-time signals, as glibc, systemd and Docker number them.
const rtMin, rtMax = 34, 64

// Name returns a signal's name as `kill -l` has it, such as "SIGHUP" or "SIGRTMIN+3", or "".
func Name(s syscall.Signal) string {
	switch {
	case s < rtMin || s > rtMax:
		return unix.SignalName(s)
	case s == rtMin:
		return "SIGRTMIN"
	case s == rtMax:
		return "SIGRTMAX"
	case s <= (rtMin+rtMax)/2:
		return "SIGRTMIN+" + strconv.Itoa(int(s-rtMin))
	}
	return "SIGRTMAX-" + strconv.Itoa(int(rtMax-s))
}

// Number returns the signal that has a [Name], in any case and with or without "SIG", or 0.
func Number(name string) syscall.Signal {
	name = "SIG" + strings.TrimPrefix(strings.ToUpper(name), "SIG")
	if strings.HasPrefix(name, "SIGRT") {
		for s := syscall.Signal(rtMin); s <= rtMax; s++ {
			if Name(s) == name {
				return s
			}
		}
	}
	return unix.SignalNum(name)
}
