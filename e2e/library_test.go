package e2e

import (
	"context"
	"net"
	"testing"

	"github.com/shoenig/test/must"
	"go.uber.org/goleak"

	"github.com/reconcile/reconcile/drivers/rawexec"
	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/plugins/host"
)

// It is not parallel, so that every new goroutine is the engine's.
func TestRunReturnsItsErrorsAndLeavesNoGoroutine(t *testing.T) {
	s := newSite(t)
	s.write("input", "one")
	s.write("job.hcl", oneGroup("", witness("t", s.valueFrom("input", `change_mode = "signal"`)+"identity {}\ncertificate \"c\" {}")))
	config := engine.Config{
		Input: engine.Input{
			Paths:   []string{s.path("job.hcl")},
			Drivers: engine.Drivers{Builtins: []host.Builtin{{Info: rawexec.Plugin().Info, Command: []string{binary, "driver", "serve", "raw_exec"}}}},
		},
		Location: engine.Location{DataDir: s.path(".reconcile")},
		Listen:   servers.FreeAddress(t),
		OnEvent:  func(api.Event) {},
		OnOutput: func(api.Output) {},
	}
	before := goleak.IgnoreCurrent()

	for _, config.KeepTasks = range []bool{true, false} {
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error, 1)
		go func() { done <- engine.Run(ctx, config) }()
		s.quiesce(theTask)
		idle, err := net.Dial("tcp", config.Listen) // a client that never says anything
		must.NoError(t, err)

		must.ErrorContains(t, engine.Run(ctx, config), "is in use by another reconcile")

		cancel()
		must.NoError(t, <-done)
		goleak.VerifyNone(t, before)
		must.NoError(t, idle.Close())
	}
	must.SliceLen(t, 1, s.journal(theTask, "start"))
	must.SliceLen(t, 1, s.journal(theTask, "TERM"))
}
