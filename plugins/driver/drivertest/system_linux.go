package drivertest

import (
	"os"
	"syscall"

	"github.com/reconcile/reconcile/plugins/internal/proc"
)

func openProcess(pid int) (*proc.Handle, error) { return proc.Open(pid) }

func hasExited(process *proc.Handle) bool { return process.Exited() }

// writeProgram holds off forks, since a child that inherited the open file would
// make running it fail with ETXTBSY.
func writeProgram(path, text string) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return os.WriteFile(path, []byte(text), 0o700)
}

func makeFIFO(path string) error {
	if err := syscall.Mkfifo(path, 0o666); err != nil {
		return err
	}
	return os.Chmod(path, 0o666)
}

// tell writes to a FIFO, and reports whether any process has it open for reading.
func tell(fifo, text string) bool {
	fd, err := syscall.Open(fifo, syscall.O_WRONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return false
	}
	defer syscall.Close(fd)
	_, _ = syscall.Write(fd, []byte(text)) // if it is lost, the step that waits for it fails
	return true
}
