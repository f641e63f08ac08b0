// Package shells tells a shell from other programs. A shell passes no signal on to its
// children unless its script does, so a driver that stops one must look below it.
package shells

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
)

var names = []string{"sh", "ash", "bash", "dash", "ksh", "mksh", "zsh"}

// Runs reports whether a process of this host runs a shell.
func Runs(pid int) bool {
	// Unlike its name, its first argument is the interpreter of a script.
	cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)) // it has none if it has ended
	program, rest, _ := strings.Cut(string(cmdline), "\x00")
	if path.Base(program) == "busybox" {
		program, _, _ = strings.Cut(rest, "\x00")
	}
	return slices.Contains(names, strings.TrimPrefix(path.Base(program), "-"))
}
