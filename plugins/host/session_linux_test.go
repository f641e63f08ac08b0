package host

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/plugins/internal/proc"
)

func TestTimeInWhichTheEngineIsFrozenIsNotADriversTimeToExit(t *testing.T) {
	const limit, pause = 200 * time.Millisecond, 400 * time.Millisecond
	self, err := proc.Open(os.Getpid()) // a process that does not exit
	must.NoError(t, err)
	defer self.Close()

	began := time.Now()
	freezer := exec.Command("sh", "-c", `kill -STOP $PPID
		while grep -L '^State:.T' /proc/$PPID/task/*/status | grep -q .; do :; done
		sleep 0.4; kill -CONT $PPID`)
	exited := make(chan bool, 1)
	go func() { exited <- (&session{process: self}).awaitExit(limit) }()
	must.NoError(t, freezer.Run())
	must.False(t, <-exited)
	must.GreaterEq(t, limit+pause, time.Since(began))
}
