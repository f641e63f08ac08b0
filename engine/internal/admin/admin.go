// Package admin is what an operator does to the state that hosts may share, with or
// without a running engine: variables, backups, the move to etcd, and the list of hosts.
package admin

import (
	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/state"
)

// Admin works on the state at a location. It goes to the shared store if there is one,
// else to the engine that runs on the data directory, else to that directory's store.
type Admin struct{ state.Location }

func (a Admin) client() control.Client { return control.Client{DataDir: a.DataDir} }
