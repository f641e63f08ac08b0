package host

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/plugins/driver"
)

// runningModel is a later build of the model, which has Run.
type runningModel struct{ *model }

func (runningModel) Run(_ context.Context, _ driver.Task, c driver.Command) (driver.RunResult, error) {
	_, err := io.WriteString(c.Stdout, strings.Repeat(c.Argv[0], 5<<20)) // more than one message may hold
	return driver.RunResult{Code: 3}, err
}

func (r *rig) serveWith(variable string) string {
	return strings.Replace(r.serve(), "exec ", "exec env "+variable+"=1 ", 1)
}

func TestRunIsServedBesideAnEarlierBuildThatStillHasTasks(t *testing.T) {
	r := newRig(t)
	c := r.host().Driver("model")
	r.start(c, "a")
	old := r.hold(c)
	var output strings.Builder
	command := driver.Command{Argv: []string{"x"}, Stdout: &output}
	_, err := c.Run(t.Context(), driver.Task{ID: "b"}, command)
	must.ErrorIs(t, err, driver.ErrUnsupported)
	must.Eq(t, 1, r.launches("model"))

	r.install("model", r.serveWith("MODEL_RUNS"))
	result, err := c.Run(t.Context(), driver.Task{ID: "c"}, command)
	must.NoError(t, err)
	must.Eq(t, 3, result.Code)
	must.Eq(t, 5<<20, output.Len())
	must.False(t, old.Exited())
	must.NoError(t, c.Forget(t.Context(), "a"))
}

func TestOnlyADriverThatAsksIsLeftToChooseTheStopSignal(t *testing.T) {
	for variable, unnamed := range map[string]string{"MODEL_PLAIN": `given "SIGTERM"`, "MODEL_STOP_SIGNAL": `given ""`} {
		r := newRig(t)
		r.install("model", r.serveWith(variable))
		c := r.host().Driver("model")
		r.start(c, "a")
		must.EqError(t, c.Stop(t.Context(), "a", "", -1), unnamed)
		must.EqError(t, c.Stop(t.Context(), "a", "SIGTERM", -1), `given "SIGTERM"`)
		must.NoError(t, c.Forget(t.Context(), "a"))
	}
}
