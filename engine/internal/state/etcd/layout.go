package etcd

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// format is the version of all that is under a prefix.
const format = 1

// The folders under a prefix. Every host watches the first, and a coordinator
// the progress too. No prefix can have an '@', so one store is never inside a
// folder of another.
const (
	sharedFolder   = "@shared/"   // KEY
	claimFolder    = "@claims/"   // NODE: which data directory has the name
	statusFolder   = "@status/"   // NODE
	progressFolder = "@progress/" // ADDRESS/NODE
	metaKey        = "meta"
)

// apart has the keys that lie outside the shared folder, so that not every host hears of them.
var apart = [...]struct{ prefix, folder string }{{shared.Statuses, statusFolder}, {shared.Progress, progressFolder}}

// ErrNoStore says that nothing has been written under the prefix.
var ErrNoStore = errors.New("nothing is stored under this prefix")

// meta is the one value that is not sealed as a whole.
type meta struct {
	Format int `json:"format"`

	// DataKey seals all other values, and is itself sealed with the key file.
	DataKey []byte `json:"data_key"`

	// Origins is the store's own ID, and then those of the stores whose contents
	// were restored into it. A host that followed one of them may follow this.
	Origins []string `json:"origins"`

	// Filling keeps hosts out until the first import is whole.
	Filling bool `json:"filling,omitempty"`
}

func (t target) path(key string) string {
	for _, a := range apart {
		if rest, ok := strings.CutPrefix(key, a.prefix); ok {
			return t.root + a.folder + rest
		}
	}
	return t.root + sharedFolder + key
}

// keyAt is the reverse of path.
func (t target) keyAt(path []byte) string {
	for _, a := range apart {
		if rest, ok := strings.CutPrefix(string(path), t.root+a.folder); ok {
			return a.prefix + rest
		}
	}
	return strings.TrimPrefix(string(path), t.root+sharedFolder)
}

// isShared reports whether a key lies in the folder that every host lists and watches.
func (t target) isShared(key string) bool { return strings.HasPrefix(t.path(key), t.root+sharedFolder) }

// readMeta checks the format and the key. It returns ErrNoStore for an empty prefix.
func (c *conn) readMeta(ctx context.Context) error {
	answer, err := c.client.Txn(ctx).Then(
		clientv3.OpGet(c.path(metaKey)),
		clientv3.OpGet(c.path(""), clientv3.WithPrefix(), clientv3.WithCountOnly()),
	).Commit()
	if err != nil {
		return fmt.Errorf("listing %s: %w", c.root, err)
	}
	found := answer.Responses[0].GetResponseRange().GetKvs()
	if len(found) == 0 && answer.Responses[1].GetResponseRange().GetCount() == 0 {
		return ErrNoStore
	}
	var m meta
	if len(found) == 0 || json.Unmarshal(found[0].Value, &m) != nil || m.Format < 1 || (m.Format == format && len(m.Origins) == 0) {
		return refusal("%s is missing or damaged; delete the prefix and use `reconcile store restore`", c.path(metaKey))
	}
	if m.Format > format {
		return refusal("it has format %d, and this release reads up to %d: it was %w", m.Format, format, store.ErrNewer)
	}
	wrapper, err := store.NewSealer(c.key)
	if err != nil {
		return err
	}
	dataKey, err := wrapper.Open(metaKey, m.DataKey)
	if err != nil || len(dataKey) != len(store.Key{}) {
		return refusal("%w", store.ErrWrongKey)
	}
	c.meta, c.metaRevision = m, found[0].ModRevision
	c.sealer, err = store.NewSealer(store.Key(dataKey))
	return err
}

// create starts a store, unless another host has just done so, and reads it.
func (c *conn) create(ctx context.Context, filling bool) error {
	wrapper, err := store.NewSealer(c.key)
	if err != nil {
		return err
	}
	dataKey := store.NewKey()
	c.metaRevision = 0
	err = c.writeMeta(ctx, meta{Format: format, DataKey: wrapper.Seal(metaKey, dataKey[:]), Origins: []string{rand.Text()}, Filling: filling})
	if err != nil && !errors.Is(err, shared.ErrConflict) {
		return err
	}
	return c.readMeta(ctx)
}

func (c *conn) writeMeta(ctx context.Context, m meta) error {
	value, err := json.Marshal(m)
	if err != nil {
		return err
	}
	answer, err := c.client.Txn(ctx).If(c.sameStore()).Then(clientv3.OpPut(c.path(metaKey), string(value))).Commit()
	if err != nil {
		return fmt.Errorf("writing %s: %w", c.path(metaKey), err)
	}
	if !answer.Succeeded {
		return shared.ErrConflict
	}
	c.meta, c.metaRevision = m, answer.Header.Revision
	return nil
}

// sameStore guards every write, so that none is sealed for a store that has
// since been deleted or replaced.
func (c *conn) sameStore() clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(c.path(metaKey)), "=", c.metaRevision)
}

// list returns every shared key as it was at one revision.
func (c *conn) list(ctx context.Context) (entries []shared.Entry, revision int64, err error) {
	answer, err := c.client.Txn(ctx).If(c.sameStore()).Then(clientv3.OpGet(c.path(""), clientv3.WithPrefix())).Commit()
	if err != nil {
		return nil, 0, fmt.Errorf("listing %s: %w", c.root, err)
	}
	if !answer.Succeeded {
		return nil, 0, errReplaced
	}
	for _, kv := range answer.Responses[0].GetResponseRange().GetKvs() {
		entries = append(entries, c.entry(kv))
	}
	return slices.DeleteFunc(entries, func(e shared.Entry) bool { return e.Key == metaKey }), answer.Header.Revision, nil
}

func (c *conn) entry(kv *mvccpb.KeyValue) shared.Entry {
	e := shared.Entry{Key: c.keyAt(kv.Key), Revision: kv.ModRevision}
	e.Value, e.Err = c.sealer.Open(e.Key, kv.Value)
	return e
}

// entryAfter returns what an event leaves at its key, which after a deletion is the key alone.
func (c *conn) entryAfter(event *mvccpb.Event) shared.Entry {
	if event.Type == mvccpb.PUT {
		return c.entry(event.Kv)
	}
	return shared.Entry{Key: c.keyAt(event.Kv.Key)}
}

// op seals a value, or for nil deletes its key.
func (c *conn) op(key string, value []byte, lease clientv3.LeaseID) clientv3.Op {
	if value == nil {
		return clientv3.OpDelete(c.path(key))
	}
	return clientv3.OpPut(c.path(key), string(c.sealer.Seal(key, value)), clientv3.WithLease(lease))
}

// batches splits ops into runs that fit etcd's default limits on a transaction.
func batches(ops []clientv3.Op) [][]clientv3.Op {
	const maxOps = 100
	var runs [][]clientv3.Op
	size := 0
	for _, op := range ops {
		n := len(op.KeyBytes()) + len(op.ValueBytes())
		if size += n; len(runs) == 0 || len(runs[len(runs)-1]) == maxOps || size > shared.MaxValue {
			runs, size = append(runs, nil), n
		}
		runs[len(runs)-1] = append(runs[len(runs)-1], op)
	}
	return runs
}
