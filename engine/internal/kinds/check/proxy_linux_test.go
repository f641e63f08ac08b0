package check

import (
	"bufio"
	"net"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/jobspec"
)

// published returns a check of a port that accepts connections, as a daemon's proxy does.
func published(t *testing.T, hangsUp bool, pid int) Target {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	if hangsUp {
		go func() {
			for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
				_ = conn.Close()
			}
		}()
	}
	c := jobspec.Check{Type: jobspec.CheckTCP, Timeout: time.Minute}
	return Target{Check: c, Host: "127.0.0.1", PortNumber: l.Addr().(*net.TCPAddr).Port, Inside: 80, PID: pid}
}

func TestTCPCheckIsNotPassedByAProxyAlone(t *testing.T) {
	must.StrContains(t, published(t, true, 0).probe(t.Context(), "", nil, "").Failure, "nothing in the container listens")
	must.Eq(t, "", published(t, false, 0).probe(t.Context(), "", nil, "").Failure)
	must.Eq(t, "", published(t, true, os.Getpid()).probe(t.Context(), "", nil, "").Failure, must.Sprint("in the host's network"))
}

func TestTCPCheckPassesAContainerThatListensAndHangsUp(t *testing.T) {
	const script = `b=$0; $b ip link set lo up && $b httpd -p 80 && $b httpd -p 127.0.0.1:81 && echo up && read -r _`
	cmd := exec.Command("/bin/sh", "-c", script, servers.Require(t, "busybox"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID}
	stdin, err := cmd.StdinPipe()
	must.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	must.NoError(t, err)
	if err := cmd.Start(); err != nil {
		t.Skipf("it needs a network namespace: %v", err)
	}
	t.Cleanup(func() {
		_ = stdin.Close()
		_ = cmd.Wait()
	})
	_, err = bufio.NewReader(stdout).ReadString('\n')
	must.NoError(t, err)

	check := published(t, true, cmd.Process.Pid)
	for inside, passes := range map[int]bool{80: true, 81: false, 82: false} {
		check.Inside = inside
		must.Eq(t, passes, check.probe(t.Context(), "", nil, "").Failure == "", must.Sprint("port "+strconv.Itoa(inside)))
	}
}
