package servers

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

// runDaemon starts a server and waits until it is ready. It is ended with a signal
// when stop is called, or the test ends.
func runDaemon(t testing.TB, cmd *exec.Cmd, signal os.Signal, ready func() bool) (stop func()) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must.NoError(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	must.NoError(t, cmd.Start())
	done := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(done)
	}()
	stop = sync.OnceFunc(func() {
		_ = cmd.Process.Signal(signal)
		<-done
	})
	t.Cleanup(stop)

	for deadline := time.After(time.Minute); !ready(); {
		select {
		case <-time.After(25 * time.Millisecond):
			continue
		case <-done:
		case <-deadline:
		}
		output, _ := os.ReadFile(log.Name())
		t.Fatalf("%s did not become ready:\n%s", cmd.Path, output)
	}
	return stop
}
