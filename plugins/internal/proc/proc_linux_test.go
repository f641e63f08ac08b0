package proc

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
)

func child(t *testing.T, argv ...string) *Handle {
	cmd := exec.Command(argv[0], argv[1:]...)
	must.NoError(t, cmd.Start())
	h, err := Open(cmd.Process.Pid)
	must.NoError(t, err)
	t.Cleanup(func() {
		_ = h.Signal(syscall.SIGKILL)
		_, _ = h.Close(), cmd.Wait()
	})
	return h
}

func ended(t *testing.T) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	return ctx
}

func TestStatusIsThereUntilTheChildIsReaped(t *testing.T) {
	h := child(t, "sh", "-c", "exit 3")
	must.NoError(t, h.Wait(t.Context()))
	must.True(t, h.Exited())
	for _, ask := range []func() (syscall.WaitStatus, bool){h.Status, h.Status, h.Reap} {
		status, known := ask()
		must.True(t, known && status.ExitStatus() == 3)
	}
	_, known := h.Status()
	must.False(t, known)
	must.ErrorIs(t, h.Signal(syscall.SIGTERM), ErrNoProcess)
}

func TestWaitCanBeGivenUpAndTakenUpAgain(t *testing.T) {
	h := child(t, "sleep", "600")
	must.ErrorIs(t, h.Wait(ended(t)), context.Canceled)
	must.False(t, h.Exited())
	must.NoError(t, h.Signal(syscall.SIGUSR1))
	must.NoError(t, h.Wait(t.Context()))
	status, _ := h.Status()
	must.Eq(t, syscall.SIGUSR1, status.Signal())
}

func TestPeerIsTheProcessThatListens(t *testing.T) {
	address := &net.UnixAddr{Net: "unix", Name: filepath.Join(t.TempDir(), "s")}
	listener, err := net.ListenUnix("unix", address)
	must.NoError(t, err)
	defer listener.Close()
	conn, err := net.DialUnix("unix", nil, address)
	must.NoError(t, err)
	defer conn.Close()
	h, err := Peer(conn)
	must.NoError(t, err)
	defer h.Close()
	must.Eq(t, os.Getpid(), h.PID)
}

func TestFolderHasOneHolderAtATime(t *testing.T) {
	dir := t.TempDir()
	lock, err := Lock(t.Context(), dir)
	must.NoError(t, err)
	_, err = Lock(ended(t), dir)
	must.ErrorContains(t, err, "another process is using")
	must.NoError(t, lock.Close())
	lock, err = Lock(t.Context(), dir)
	must.NoError(t, err)
	must.NoError(t, lock.Close())
}
