package order

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// ledger keeps the records of orders, by ID. One that is damaged reads as empty: its
// certificates still have their leaf, and give it back.
type ledger interface {
	get(id string) (record, error)
	list(signer string) ([]string, error)

	// update calls change, perhaps more than once, and stores the outcome. An empty record is deleted.
	update(ctx context.Context, id string, change func(*record) error) error

	// watch wakes a node when any of the records or their claims change.
	watch(address loop.Address, ids ...string)

	// claim makes this host the one that works on an order, or returns errClaimed.
	claim(ctx context.Context, id string) error
	release(ctx context.Context, id string)

	// claimedElsewhere and claimedHere say who has the claim.
	claimedElsewhere(id string) bool
	claimedHere(id string) bool
}

var errClaimed = errors.New("another host has taken the order over")

func ledgerOf(env *resource.Env, perHost bool) ledger {
	if perHost {
		return localLedger{env.Store}
	}
	return sharedLedger{env.Shared, env.Node}
}

// apply returns a record after a change, as JSON or nil, and whether that is news.
func apply(r record, change func(*record) error) (value []byte, changed bool, err error) {
	before, _ := json.Marshal(r) // it is plain data
	if err := change(&r); err != nil {
		return nil, false, err
	}
	value, err = json.Marshal(r)
	if changed = !bytes.Equal(before, value); string(value) == "{}" {
		value = nil
	}
	return value, changed && err == nil, err
}

// localPrefix is where the store keeps the orders that are this host's alone.
const localPrefix = "order/"

type localLedger struct{ store *store.Store }

func (l localLedger) get(id string) (r record, err error) {
	if _, err = l.store.Get(localPrefix+id, &r); errors.Is(err, store.ErrDamaged) {
		return record{}, nil
	}
	return r, err
}

func (l localLedger) list(signer string) ([]string, error) {
	ids, err := l.store.Keys(localPrefix + signer + "/")
	for i, key := range ids {
		ids[i] = strings.TrimPrefix(key, localPrefix)
	}
	return ids, err
}

func (l localLedger) update(_ context.Context, id string, change func(*record) error) error {
	r, err := l.get(id)
	if err != nil {
		return err
	}
	switch value, changed, err := apply(r, change); {
	case !changed:
		return err
	case value == nil:
		return l.store.Delete(localPrefix + id)
	default:
		return l.store.Put(localPrefix+id, json.RawMessage(value))
	}
}

func (localLedger) watch(loop.Address, ...string)       {}
func (localLedger) claim(context.Context, string) error { return nil }
func (localLedger) release(context.Context, string)     {}
func (localLedger) claimedElsewhere(string) bool        { return false }
func (localLedger) claimedHere(string) bool             { return false }

// sharedLedger's claims are ephemeral keys, so another host takes over from one that dies.
type sharedLedger struct {
	store shared.Store
	host  string
}

func decode(e shared.Entry) (r record) {
	if json.Unmarshal(e.Value, &r) != nil {
		return record{}
	}
	return r
}

func (l sharedLedger) get(id string) (record, error) {
	health := l.store.Health() // first, so that a view which is current is read as such
	return decode(l.store.Get(shared.Orders + id)), health
}

func (l sharedLedger) list(signer string) (ids []string, err error) {
	for _, e := range l.store.List(shared.Orders + signer + "/") {
		ids = append(ids, strings.TrimPrefix(e.Key, shared.Orders))
	}
	return ids, l.store.Health()
}

func (l sharedLedger) update(ctx context.Context, id string, change func(*record) error) (err error) {
	for err = shared.ErrConflict; errors.Is(err, shared.ErrConflict) && ctx.Err() == nil; {
		e := l.store.Get(shared.Orders + id)
		value, changed, changeErr := apply(decode(e), change)
		if !changed {
			return changeErr
		}
		err = l.store.Swap(ctx, shared.Write{Key: e.Key, Value: value, Revision: e.Revision})
	}
	return err
}

func (l sharedLedger) watch(address loop.Address, ids ...string) {
	var keys []string
	for _, id := range ids {
		keys = append(keys, shared.Orders+id, shared.Claims+id)
	}
	l.store.Watch(address, keys...)
}

func (l sharedLedger) mine() []byte {
	name, _ := json.Marshal(l.host)
	return name
}

// claim writes even over this host's own, which may be that of an engine that has crashed.
func (l sharedLedger) claim(ctx context.Context, id string) error {
	e := l.store.Get(shared.Claims + id)
	if e.Revision != 0 && !bytes.Equal(e.Value, l.mine()) {
		return errClaimed
	}
	err := l.store.Swap(ctx, shared.Write{Key: e.Key, Value: l.mine(), Revision: e.Revision, Ephemeral: true})
	if errors.Is(err, shared.ErrConflict) {
		return errClaimed
	}
	return err
}

// release may fail. The order's next pass then tries again, and the claim ends with the host.
func (l sharedLedger) release(ctx context.Context, id string) {
	if e := l.store.Get(shared.Claims + id); bytes.Equal(e.Value, l.mine()) {
		_ = l.store.Swap(ctx, shared.Write{Key: e.Key, Revision: e.Revision, Ephemeral: true})
	}
}

func (l sharedLedger) claimedElsewhere(id string) bool {
	e := l.store.Get(shared.Claims + id)
	return e.Revision != 0 && !bytes.Equal(e.Value, l.mine())
}

func (l sharedLedger) claimedHere(id string) bool {
	return bytes.Equal(l.store.Get(shared.Claims+id).Value, l.mine())
}
