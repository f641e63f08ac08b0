//go:build unix

package challenge

import (
	"os/exec"
	"syscall"
)

// cancelAsGroup has a command that is cut short take its children along. One that lived on
// could add its record after the clean-up.
func cancelAsGroup(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
