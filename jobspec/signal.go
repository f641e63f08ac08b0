package jobspec

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"strings"
)

// signals are Linux's, with their numbers, since tasks run there whatever system checks the file.
var signals = map[string]int{
	"HUP": 1, "INT": 2, "QUIT": 3, "ILL": 4, "TRAP": 5, "ABRT": 6, "BUS": 7, "FPE": 8, "KILL": 9, "USR1": 10,
	"SEGV": 11, "USR2": 12, "PIPE": 13, "ALRM": 14, "TERM": 15, "CHLD": 17, "CONT": 18, "STOP": 19, "TSTP": 20, "TTIN": 21,
	"TTOU": 22, "URG": 23, "XCPU": 24, "XFSZ": 25, "VTALRM": 26, "PROF": 27, "WINCH": 28, "IO": 29, "PWR": 30, "SYS": 31,
}

// SignalNumber returns Linux's number for a canonical name, such as "SIGHUP", or 0 for any other text.
func SignalNumber(name string) int {
	if short, ok := strings.CutPrefix(name, "SIG"); ok {
		return cmp.Or(signals[short], realTimeNumber(short))
	}
	return 0
}

// The real-time signals, as glibc, systemd and Docker number them.
const rtMin, rtMax = 34, 64

// realTimeNumber reads RTMIN, RTMIN+n, RTMAX-n and RTMAX. It returns 0 for any other text.
func realTimeNumber(short string) int {
	for step := 0; step <= rtMax-rtMin && strings.HasPrefix(short, "RT"); step++ {
		if short == "RTMIN+"+strconv.Itoa(step) || short == "RTMIN" {
			return rtMin + step
		} else if short == "RTMAX-"+strconv.Itoa(step) || short == "RTMAX" {
			return rtMax - step
		}
	}
	return 0
}

// realTimeName counts from the nearer end, which is the only spelling that Docker takes.
func realTimeName(number int) string {
	if number <= (rtMin+rtMax)/2 {
		return strings.TrimSuffix("SIGRTMIN+"+strconv.Itoa(number-rtMin), "+0")
	}
	return strings.TrimSuffix("SIGRTMAX-"+strconv.Itoa(rtMax-number), "-0")
}

// ParseSignal returns the canonical name, such as "SIGHUP", of a signal written
// in any case, with or without "SIG".
func ParseSignal(name string) (string, error) {
	short := strings.TrimPrefix(strings.ToUpper(name), "SIG")
	if short == "IOT" {
		return "SIGABRT", nil
	}
	if signals[short] != 0 {
		return "SIG" + short, nil
	}
	if number := realTimeNumber(short); number != 0 {
		return realTimeName(number), nil
	}
	if strings.HasPrefix(short, "RTM") {
		return "", fmt.Errorf("%q is not a signal; the real-time ones go from SIGRTMIN to SIGRTMIN+%d", name, rtMax-rtMin)
	}
	if guess := new(report).closest(short, maps.Keys(signals)); guess != "" {
		return "", fmt.Errorf("%q is not a signal; did you mean %q?", name, "SIG"+guess)
	}
	return "", fmt.Errorf("%q is not a signal name such as \"SIGHUP\"", name)
}
