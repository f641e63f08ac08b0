package host

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"google.golang.org/grpc"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/wire"
)

// scriptingModel has scripts whose names say what they do.
type scriptingModel struct{ *model }

func (scriptingModel) Script(ctx context.Context, _ string, argv []string) (driver.ScriptResult, error) {
	if argv[0] == "true" {
		return driver.ScriptResult{}, ctx.Err()
	}
	<-ctx.Done()
	if argv[0] == "never-started" {
		return driver.ScriptResult{}, driver.ErrNotRun
	}
	return driver.ScriptResult{Output: []byte("so far")}, ctx.Err()
}

// eachBuild gives a client whose driver times scripts itself, and one that takes it not to.
func eachBuild(t *testing.T, test func(*testing.T, *rig, *Client)) {
	for name, heeds := range map[string]bool{"present": true, "released": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.install("model", r.serveWith("MODEL_SCRIPTS"))
			h := r.host()
			h.limits.probe = time.Hour // or a slow start leaves a probe that reads what is changed below
			c := h.Driver("model")
			r.hold(c)
			r.start(c, "a")
			s := c.current()
			s.limits.probe = defaultLimits.probe
			if !heeds {
				s.info.Store(new(wire.InfoResponse))
				s.rpc = untimed{s.rpc}
			}
			test(t, r, c)
		})
	}
}

// untimed drops a script's timeout, as a driver does that knows no such field.
type untimed struct{ wire.DriverServiceClient }

func (u untimed) Script(ctx context.Context, req *wire.ScriptRequest, _ ...grpc.CallOption) (*wire.ScriptResponse, error) {
	return u.DriverServiceClient.Script(ctx, &wire.ScriptRequest{Id: req.GetId(), Argv: req.GetArgv()})
}

func TestScriptThatHangsTimesOut(t *testing.T) {
	eachBuild(t, func(t *testing.T, _ *rig, c *Client) {
		result, err := c.Script(t.Context(), "a", []string{"hang"}, 50*time.Millisecond)
		must.NoError(t, err)
		must.True(t, result.TimedOut)
	})
}

func TestScriptThatAFrozenDriverRunsLateHasNotTimedOut(t *testing.T) {
	eachBuild(t, func(t *testing.T, r *rig, c *Client) {
		process := r.hold(c)
		freeze(t, process)
		time.AfterFunc(2*time.Second, func() { _ = process.Signal(syscall.SIGCONT) })
		result, err := c.Script(t.Context(), "a", []string{"true"}, time.Second)
		must.NoError(t, err)
		must.Eq(t, driver.ScriptResult{}, result)
	})
}

func TestDriverThatStaysFrozenSaysNothingOfAScript(t *testing.T) {
	eachBuild(t, func(t *testing.T, r *rig, c *Client) {
		process := r.hold(c)
		defer func() { _ = process.Signal(syscall.SIGKILL) }()
		s := c.current()
		s.limits.probe, s.limits.answer = 10*time.Millisecond, time.Second
		freeze(t, process)
		result, err := c.Script(t.Context(), "a", []string{"true"}, 500*time.Millisecond)
		must.ErrorIs(t, err, driver.ErrRetry)
		must.False(t, result.TimedOut)
	})
}

func TestOnlyAScriptThatRanCanTimeOut(t *testing.T) {
	r := newRig(t)
	r.install("model", r.serveWith("MODEL_SCRIPTS"))
	c := r.host().Driver("model")
	r.hold(c)
	r.start(c, "a")
	result, err := c.Script(t.Context(), "a", []string{"hang"}, time.Millisecond)
	must.NoError(t, err)
	must.Eq(t, driver.ScriptResult{Code: -1, Output: []byte("so far"), TimedOut: true}, result)
	result, err = c.Script(t.Context(), "a", []string{"never-started"}, time.Millisecond)
	must.ErrorIs(t, err, driver.ErrRetry)
	must.False(t, result.TimedOut)
}

func TestDriverWithoutExecSaysWhatToDo(t *testing.T) {
	r := newRig(t)
	c := r.host().Driver("model")
	r.hold(c)
	r.start(c, "a")
	exec := func() error {
		// Each has its own input, as Exec does not wait for a read.
		_, err := c.Exec(t.Context(), "a", driver.Session{Argv: []string{"true"}, Stdin: strings.NewReader("unread")})
		return err
	}
	err := exec()
	must.ErrorIs(t, err, driver.ErrUnsupported)
	must.EqError(t, err, "the model driver cannot run a command inside a task")

	r.install("model", r.serve()+"# a later build\n")
	err = exec()
	must.ErrorIs(t, err, driver.ErrUnsupported)
	must.ErrorContains(t, err, "kill its process")
}

func TestPanicFailsOneCallWithItsFirstLine(t *testing.T) {
	r := newRig(t)
	c := r.host().Driver("model")
	process := r.hold(c)
	r.start(c, "a")
	must.EqError(t, c.Signal(t.Context(), "a", "panic"), "the driver panicked: on purpose")
	must.NoError(t, c.Signal(t.Context(), "a", "SIGHUP"))
	must.False(t, process.Exited())
	eventually(t, func() bool {
		log, _ := os.ReadFile(filepath.Join(r.config.StateDir, "model", "logs", "output.0"))
		return strings.Contains(string(log), "and at length") && strings.Contains(string(log), "(*model).Signal")
	})
}

func checkModelConfig(task driver.Task) error {
	switch string(task.Config) {
	case `"two"`:
		return errors.Join(driver.BadOption("a", "it is odd"), errors.New("so is the rest"))
	case `"panic"`:
		panic("on purpose")
	}
	return nil
}

func TestPluginIsLaunchedOnceToCheckConfigsAndOnlyIfItDoes(t *testing.T) {
	r := newRig(t)
	r.install("checking", r.serveWith("MODEL_CHECKS"))
	configs := [][]byte{[]byte(`"two"`), []byte(`"panic"`), []byte(`{}`)}
	problems, err := r.host().CheckConfigs(t.Context(), "checking", configs)
	must.NoError(t, err)
	must.Eq(t, [][]driver.OptionError{
		{{Option: "a", Problem: "it is odd"}, {Problem: "so is the rest"}}, {{Problem: "the driver panicked: on purpose"}}, nil,
	}, problems)
	must.Eq(t, 2, r.launches("checking"))

	problems, err = r.host().CheckConfigs(t.Context(), "model", configs)
	must.NoError(t, err)
	must.Eq(t, make([][]driver.OptionError, 3), problems)
	must.Eq(t, 1, r.launches("model"))
}
