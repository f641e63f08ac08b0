package tokenkey

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/trust/keyring"
	"github.com/reconcile/reconcile/jobspec"
)

// Stored lists the algorithms that have keys.
func Stored(s shared.Store) []jobspec.Algorithm {
	var algorithms []jobspec.Algorithm
	for _, e := range s.List(shared.Issuers) {
		if ring, err := keyring.Decode(e); err == nil && len(ring.Keys()) == 0 {
			continue
		}
		algorithms = append(algorithms, jobspec.Algorithm(strings.TrimPrefix(e.Key, shared.Issuers)))
	}
	return algorithms
}

// Retire returns a node for the keys of an algorithm that no job here uses. It
// withdraws them once their last token has expired, unless the store is shared: a
// host that is cut off from it may still be signing with them.
func Retire(env *resource.Env, alg jobspec.Algorithm) loop.Spec {
	n := &retired{env: env, address: Address(alg), key: shared.Issuers + string(alg), since: env.Now()}
	return loop.Spec{Address: n.address, Kind: Kind, Node: n}
}

type retired struct {
	env     *resource.Env
	address loop.Address
	key     string
	since   time.Time
	revoked bool
	unused  resource.Value
}

// Rotate implements [resource.Rotator].
func (n *retired) Rotate(revoke bool) error {
	if n.revoked = revoke; !revoke {
		return errors.New("no job uses it; --revoke withdraws it now")
	}
	return nil
}

func (n *retired) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	// This host no longer signs with it, so a rotation need not wait for its word.
	keyring.Leave(n.env, n.address)
	entry := n.env.Shared.Get(n.key)
	ring, err := keyring.Decode(entry)
	write := shared.Write{Key: n.key, Revision: entry.Revision}
	switch {
	case n.revoked:
		// The names of the keys stay, so that no older copy brings them back.
		if write.Value, err = json.Marshal(ring.Emptied()); err != nil {
			return loop.Result{Err: err}
		}
	case err != nil:
		return loop.Result{Err: err}
	case ring.Active == nil || ring.Shared || !keyring.Alone(n.env.Shared):
		return loop.Result{Gone: true}
	case !resource.Elapsed(n.env.Now(), n.since, ring.Retain):
		return loop.Result{Output: &n.unused, WakeAt: n.since.Add(ring.Retain)}
	}
	p.Blocking(func() { err = n.env.Shared.Swap(ctx, write) })
	if err != nil {
		return loop.Result{Err: err}
	}
	n.env.Emit(event.Event{Address: n.address, Type: event.Removed, Form: "withdrew the keys of {address}: no job uses them"})
	return loop.Result{Gone: true}
}
