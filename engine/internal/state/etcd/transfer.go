package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// visit runs fn on a connection of its own.
func visit(ctx context.Context, config Config, key store.Key, fn func(*conn) error) error {
	t, err := config.parse()
	if err != nil {
		return err
	}
	c, err := t.dial(ctx, key)
	if err != nil {
		return t.explain(err)
	}
	defer c.close()
	return t.explain(fn(c))
}

// Contents is a store at one moment.
type Contents struct {
	// Origins is empty if nothing is stored under the prefix.
	Origins []string
	Entries []shared.Entry

	// Statuses has a key for each live host, and what it last said of itself, if anything.
	Statuses map[string][]byte
}

// Read returns all that a store holds, and writes nothing.
func Read(ctx context.Context, config Config, key store.Key) (Contents, error) {
	contents := Contents{Statuses: map[string][]byte{}}
	err := visit(ctx, config, key, func(c *conn) (err error) {
		switch err := c.readMeta(ctx); {
		case errors.Is(err, ErrNoStore):
			return nil
		case err != nil:
			return err
		case c.meta.Filling:
			return ErrFilling
		}
		contents.Origins = c.meta.Origins
		if contents.Entries, _, err = c.list(ctx); err != nil {
			return err
		}
		answer, err := c.client.Txn(ctx).Then(
			clientv3.OpGet(c.root+claimFolder, clientv3.WithPrefix(), clientv3.WithKeysOnly()),
			clientv3.OpGet(c.path(shared.Statuses), clientv3.WithPrefix()),
			clientv3.OpGet(c.path(shared.Progress), clientv3.WithPrefix()),
		).Commit()
		if err != nil {
			return fmt.Errorf("listing %s: %w", c.root, err)
		}
		for _, kv := range answer.Responses[0].GetResponseRange().GetKvs() {
			contents.Statuses[strings.TrimPrefix(string(kv.Key), c.root+claimFolder)] = nil
		}
		for _, kv := range answer.Responses[1].GetResponseRange().GetKvs() {
			e := c.entry(kv)
			node := strings.TrimPrefix(e.Key, shared.Statuses)
			if _, live := contents.Statuses[node]; live {
				contents.Statuses[node] = e.Value
			}
		}
		for _, kv := range answer.Responses[2].GetResponseRange().GetKvs() {
			contents.Entries = append(contents.Entries, c.entry(kv))
		}
		return nil
	})
	return contents, err
}

// Preview returns the entries that a data directory would find on joining a store,
// or why it could not join. It writes nothing.
func Preview(ctx context.Context, config Config, key store.Key, local *store.Store) ([]shared.Entry, error) {
	m, held, err := recall(local)
	if err != nil {
		return nil, err
	}
	contents, err := Read(ctx, config, key)
	if err != nil {
		return nil, err
	}
	return contents.Entries, target{Config: config}.explain(m.accepts(contents.Origins, held))
}

// Import writes a snapshot into a store, and returns the keys that it changed.
// Unless overwrite is set, it changes nothing if any key has another value there.
// After a failure it can be run again.
func Import(ctx context.Context, config Config, key store.Key, snapshot shared.Snapshot, overwrite bool) (changed []string, err error) {
	err = visit(ctx, config, key, func(c *conn) error {
		changed, err = c.fill(ctx, snapshot, overwrite)
		return err
	})
	return changed, err
}

func (c *conn) fill(ctx context.Context, snapshot shared.Snapshot, overwrite bool) ([]string, error) {
	err := c.readMeta(ctx)
	if errors.Is(err, ErrNoStore) {
		err = c.create(ctx, true)
	} else if err == nil && c.meta.Filling && len(snapshot.Values) == 0 {
		err = ErrFilling
	}
	if err != nil {
		return nil, err
	}
	entries, _, err := c.list(ctx)
	if err != nil {
		return nil, err
	}
	writes, err := snapshot.Writes(entries, overwrite)
	if err != nil {
		return nil, err
	}
	changed := make([]string, len(writes))
	ops := make([]clientv3.Op, len(writes))
	guards := make([]clientv3.Cmp, len(writes))
	for i, w := range writes {
		changed[i], ops[i] = w.Key, c.op(w.Key, w.Value, clientv3.NoLease)
		guards[i] = clientv3.Compare(clientv3.ModRevision(c.path(w.Key)), "=", w.Revision)
	}
	for _, batch := range batches(ops) {
		answer, err := c.client.Txn(ctx).If(append(slices.Clip(guards[:len(batch)]), c.sameStore())...).Then(batch...).Commit()
		if err != nil {
			return nil, fmt.Errorf("writing under %s: %w", c.root, err)
		}
		if !answer.Succeeded {
			return nil, fmt.Errorf("%w; run the command again", shared.ErrConflict)
		}
		guards = guards[len(batch):]
	}

	m := c.meta
	if m.Filling && len(snapshot.Origins) > 0 {
		// It takes the place of the store that was lost, so that the same backup serves
		// again. No host has seen the ID that it began with.
		m.Origins = nil
	}
	for _, origin := range snapshot.Origins {
		if !slices.Contains(m.Origins, origin) {
			m.Origins = append(m.Origins, origin)
		}
	}
	if !m.Filling && len(m.Origins) == len(c.meta.Origins) {
		return changed, nil
	}
	m.Filling = false
	return changed, c.writeMeta(ctx, m)
}

// Migrate imports a snapshot, and then has a data directory follow the store in
// place of whatever shared state it had. That last step is whole or not at all.
func Migrate(ctx context.Context, config Config, key store.Key, local *store.Store, snapshot shared.Snapshot) (changed []string, err error) {
	err = visit(ctx, config, key, func(c *conn) error {
		if c.readMeta(ctx) == nil && len(snapshot.Origins) > 0 && slices.Contains(c.meta.Origins, snapshot.Origins[0]) {
			// It is a copy of this very store, which can only be as new or newer.
			snapshot = shared.Snapshot{}
		}
		if changed, err = c.fill(ctx, snapshot, false); err != nil {
			return err
		}
		entries, _, err := c.list(ctx)
		if err != nil {
			return err
		}
		leaving, err := Leaving(local)
		if err != nil {
			return err
		}
		clearing, err := shared.ClearingEmbedded(local)
		if err != nil {
			return err
		}
		m, _ := readMembership(local) // a damaged one is replaced
		m.Origin, m.URL = c.meta.Origins[0], c.URL
		return local.Apply(slices.Concat(leaving, clearing, copyWrites(entries), []store.Write{{Key: membershipKey, Record: m}})...)
	})
	return changed, err
}
