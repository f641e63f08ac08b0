package daemon

import (
	"context"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/hashicorp/go-hclog"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/inspect"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state"
)

// No node runs for a refusal, so without the token other hosts would not hear of it.
func TestRefusedReloadCountsAsActivity(t *testing.T) {
	r := newRunner(Config{
		Location: state.Location{DataDir: t.TempDir()},
		Env:      &resource.Env{Now: time.Now, Log: hclog.NewNullLogger()},
		Load:     func(context.Context) (*inspect.Loaded, error) { return &inspect.Loaded{}, api.ErrInvalid },
	})
	must.NoError(t, r.open(t.Context(), nil))
	t.Cleanup(func() { must.NoError(t, r.close()) })
	must.Zero(t, len(r.graph.Activity()))

	_, err := r.reload(t.Context(), false)
	must.ErrorIs(t, err, api.ErrInvalid)
	must.One(t, len(r.graph.Activity()))
}
