package graph

import (
	"context"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/store"
)

// sweepAfter leaves every template the time to claim what it reads.
const sweepAfter = time.Minute

// sweeper deletes the stored answers of sources that lost their readers while the
// engine was down. It has no kind, which keeps it out of a status.
type sweeper struct {
	env   *resource.Env
	loop  *loop.Loop
	since time.Time
}

func newSweeper(env *resource.Env, l *loop.Loop) loop.Spec {
	return loop.Spec{Address: "sweep", Node: &sweeper{env: env, loop: l, since: env.Now()}}
}

func (s *sweeper) Reconcile(context.Context, *loop.Pass) loop.Result {
	if !resource.Elapsed(s.env.Now(), s.since, sweepAfter) {
		return loop.Result{WakeAt: s.since.Add(sweepAfter)}
	}
	keys, err := s.env.Store.Keys(resource.SourcePrefix)
	if err != nil || len(keys) == 0 {
		return loop.Result{Err: err, Gone: err == nil}
	}
	claimed := map[string]bool{}
	for _, v := range s.loop.Views() {
		claimed[v.Address] = true
	}
	var writes []store.Write
	for _, key := range keys {
		if !claimed[strings.TrimPrefix(key, resource.SourcePrefix)] {
			writes = append(writes, store.Write{Key: key})
		}
	}
	if len(writes) > 0 {
		err = s.env.Store.Apply(writes...)
	}
	return loop.Result{Err: err, Gone: err == nil}
}
