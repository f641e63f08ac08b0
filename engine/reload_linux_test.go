package engine

import (
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/graph"
)

// No node runs for a refusal, so without the token other hosts would not hear of it.
func TestRefusedReloadCountsAsActivity(t *testing.T) {
	dir := t.TempDir()
	var config Config
	config.DataDir, config.Paths = filepath.Join(dir, "data"), []string{filepath.Join(dir, "missing.hcl")}
	config, err := config.withDefaults()
	must.NoError(t, err)
	r := &runner{config: config}
	must.NoError(t, r.open(graph.Jobs{}))
	t.Cleanup(func() { must.NoError(t, r.close()) })
	must.Zero(t, len(r.graph.Activity()))

	_, err = r.reload(t.Context(), false)
	must.Error(t, err)
	must.One(t, len(r.graph.Activity()))
}
