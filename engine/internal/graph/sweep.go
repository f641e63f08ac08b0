package graph

import (
	"context"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/sources/vault"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// sweepAfter leaves every template the time to claim what it reads.
const sweepAfter = time.Minute

// sweeper deletes the stored answers of sources that lost their readers while the
// engine was down. It has no kind, which keeps it out of a status.
type sweeper struct {
	env   *resource.Env
	loop  *loop.Loop
	vault *vault.Vault
	since time.Time
	early bool // the leases have been seen to
}

func newSweeper(env *resource.Env, l *loop.Loop, v *vault.Vault) loop.Spec {
	return loop.Spec{Address: "sweep", Node: &sweeper{env: env, loop: l, vault: v, since: env.Now()}}
}

// Reconcile hands leases over for revocation once every input has claimed what it last
// read, as that can be undone, and deletes the rest after sweepAfter.
func (s *sweeper) Reconcile(_ context.Context, p *loop.Pass) loop.Result {
	later, due := loop.Result{WakeAt: s.since.Add(sweepAfter)}, resource.Elapsed(s.env.Now(), s.since, sweepAfter)
	if s.early && !due {
		return later
	}
	sources, err := s.env.Store.Addresses(resource.SourcePrefix)
	if err != nil || len(sources) == 0 {
		return loop.Result{Err: err, Gone: err == nil}
	}
	if s.early = !due && !slices.ContainsFunc(sources, vault.IsSecret); s.early {
		return later
	}
	outputs, err := s.env.Store.Addresses(resource.OutputPrefix)
	if err != nil {
		return loop.Result{Err: err}
	}
	if !due && slices.ContainsFunc(outputs, func(address loop.Address) bool { return !s.passed(p, address) }) {
		return later
	}

	claimed, loaded, leftAlone := map[loop.Address]bool{}, map[string]bool{}, map[string]bool{}
	for _, v := range s.loop.Views() {
		if claimed[v.Address] = true; v.Kind == resource.TaskKind || v.Kind == loop.LaunchesKind {
			loaded[v.Address.Job()] = true
		}
	}
	// Read again, as an input that has left its job takes its record along.
	if outputs, err = s.env.Store.Addresses(resource.OutputPrefix); err != nil {
		return loop.Result{Err: err}
	}
	for _, address := range outputs {
		if !claimed[address] && !loaded[address.Job()] {
			leftAlone[address.Job()] = true
		}
	}
	var writes []store.Write
	for _, address := range sources {
		if claimed[address] {
			continue
		}
		keep, err := s.vault.Sweep(address, func(task loop.Address) bool { return leftAlone[task.Job()] })
		if err != nil {
			return loop.Result{Err: err}
		}
		// A job that is left alone may read any source that is not a loaded job's own.
		if due && !keep && (len(leftAlone) == 0 || loaded[address.Job()]) {
			writes = append(writes, store.Write{Key: resource.SourcePrefix + string(address)})
		}
	}
	if !due {
		s.early = true
		return later
	}
	if len(writes) > 0 {
		err = s.env.Store.Apply(writes...)
	}
	return loop.Result{Err: err, Gone: err == nil}
}

// passed reports whether an input has had its first pass, or is none of the graph's.
func (s *sweeper) passed(p *loop.Pass, address loop.Address) bool {
	in := loop.Observe[resource.Value](p, address)
	return in.Passed || !in.Defined
}
