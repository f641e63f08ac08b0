package engine

import (
	"errors"

	"github.com/reconcile/reconcile/engine/internal/shared"
)

// openShared opens the state that hosts may share. It contacts nothing.
func (r *runner) openShared() (err error) {
	if r.config.Store != "" {
		return errors.New("unknown kind of store: " + r.config.Store)
	}
	r.env.Shared, err = shared.OpenEmbedded(r.dir.Store, r.graph.Loop.Poke)
	return err
}
