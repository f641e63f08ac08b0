package workload

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"
	pb "github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/reconcile/reconcile/engine/internal/kinds/spiffe"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

func TestAConnectionIsNotJudgedByThePIDOfAProcessThatHasEnded(t *testing.T) {
	t.Chdir(t.TempDir()) // for a short path
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: "sock"})
	must.NoError(t, err)
	defer l.Close()
	self, err := filepath.EvalSymlinks("/proc/self/exe")
	must.NoError(t, err)
	caller := exec.Command(self, "dial", "sock")
	must.NoError(t, caller.Start())
	defer func() { must.NoError(t, caller.Wait()) }()
	raw, err := l.AcceptUnix()
	must.NoError(t, err)
	defer raw.Close()
	if errors.Is(control(raw, func(fd int) error {
		return errOf(unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PASSPIDFD))
	}), unix.ENOPROTOOPT) {
		t.Skip("this needs Linux 6.5")
	}

	// Until it is waited for, its PID still shows a mark and a session, as that of a new process would.
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Waitid(unix.P_PID, caller.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil)
	}
	must.NoError(t, err)
	must.ErrorIs(t, (&conn{unix: raw}).identify(), os.ErrProcessDone)
}

// cancelled is a stream whose client hangs up before anything is sent.
type cancelled struct {
	grpc.ServerStream
	ctx context.Context
}

func (s cancelled) Context() context.Context { return s.ctx }
func (cancelled) SendMsg(any) error          { return status.Error(codes.Canceled, "gone") }

func TestAClientThatHangsUpBeforeItsAnswerIsSentIsStillWaitedFor(t *testing.T) {
	r := newRig(t, "/", "")
	must.NoError(t, errOf(r.judge().FetchX509Bundles(t.Context())))
	r.untilNoStream()
	r.rotate("signer.default")
	r.untilStreams(resource.StreamAway, 1)

	c := &conn{pid: os.Getpid()}
	r.network.mu.Lock()
	for s := range r.network.sockets {
		c.socket = s
	}
	r.network.mu.Unlock()
	mustFail(t, follow(spiffe.X509Bundles, cancelled{ctx: peer.NewContext(t.Context(), &peer.Peer{Addr: c})}), codes.Canceled, "gone")
	r.untilStreams(resource.StreamAway, 1)
	must.Eq(t, 1, trusted(r.value()))
}

func TestEachStreamOfAProcessIsWaitedForAfterARestart(t *testing.T) {
	r := newRig(t, "/", "")
	open := func() {
		client, ctx := r.raw()
		must.NoError(t, errOf(first(client.FetchX509Bundles(ctx, &pb.X509BundlesRequest{}))))
	}
	for range 3 {
		open()
	}
	r.untilStreams(resource.StreamCurrent, 3)
	r.restart()
	r.rotate("signer.default")
	r.untilStreams(resource.StreamAway, 3)
	open()
	r.untilStreams(resource.StreamCurrent, 1)
	r.untilStreams(resource.StreamAway, 2)
	must.Eq(t, 1, trusted(r.value()))
}
