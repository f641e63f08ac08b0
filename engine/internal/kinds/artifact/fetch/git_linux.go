package fetch

import (
	"errors"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// isolate keeps a command from the terminal, and has it end with its children and with the engine.
func isolate(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}

// inMemory returns a private file that is on no disk, and so outlasts no crash.
func inMemory(content []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate("sshkey", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "sshkey")
	if err = file.Chmod(0o600); err == nil {
		_, err = file.Write(content)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
