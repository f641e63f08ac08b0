package template

import (
	"os"
	"os/exec"
	"syscall"

	"github.com/reconcile/reconcile/engine/internal/taskdir"
)

// isolate runs cmd as owner, in a session of its own that a timeout kills whole.
func isolate(cmd *exec.Cmd, owner taskdir.Owner) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if owner.UID >= 0 && owner.UID != os.Geteuid() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(owner.UID), Gid: uint32(owner.GID)}
	}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
