package engine

import (
	"context"
	"errors"
	"time"

	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// forkMethod sends a copy of the store. The plan is made by the caller, so that it
// costs the engine nothing more and reads the job files as the caller sees them.
const forkMethod control.Method[forkRequest, forkReply] = "fork"

const (
	forkTimeout = time.Minute

	// forkBatch is about how many bytes of records go in one reply.
	forkBatch = 256 << 10
)

type forkRequest struct {
	// Key is made for this call, and opens the copy.
	Key []byte `json:"key"`
}

type forkReply struct {
	Settings *runSettings      `json:"settings,omitempty"`
	Records  map[string][]byte `json:"records,omitempty"`
}

// runSettings is the part of how an engine was started that bears on a plan.
type runSettings struct {
	DataDir      string        `json:"data_dir"`
	Node         string        `json:"node"`
	AllowRead    []string      `json:"allow_read,omitempty"`
	DenyRead     []string      `json:"deny_read,omitempty"`
	IssuerKeyTTL time.Duration `json:"issuer_key_ttl_ns"`
	Prune        bool          `json:"prune,omitempty"`
}

func (r *runner) handleFork(_ context.Context, q forkRequest, send func(forkReply) error) error {
	if len(q.Key) != len(store.Key{}) {
		return errors.New("the key for the copy has the wrong size")
	}
	c := r.config
	records, size := map[string][]byte{}, 0
	err := r.env.Store.Export(store.Key(q.Key), func(record store.Change) error {
		records[record.Key] = record.Value
		if size += len(record.Value); size < forkBatch {
			return nil
		}
		full := records
		records, size = map[string][]byte{}, 0
		return send(forkReply{Records: full})
	})
	if err != nil {
		return err
	}
	return send(forkReply{Records: records, Settings: &runSettings{c.DataDir, c.Node, c.AllowRead, r.env.DenyRead, c.IssuerKeyTTL, c.Prune}})
}

// copyState returns a copy in memory of a data directory's store, and the settings
// of the engine that runs there if one does.
func copyState(ctx context.Context, l Location) (*store.Store, *runSettings, error) {
	copied, settings, err := forkRunning(ctx, l.DataDir)
	if !errors.Is(err, control.ErrNoEngine) {
		return copied, settings, err
	}
	if copied, _, err = datadir.Snapshot(l.DataDir, l.KeyFile); err == nil {
		return copied, nil, nil
	}
	// An engine that was starting may have had the store and not yet its socket.
	if copied, settings, again := forkRunning(ctx, l.DataDir); again == nil {
		return copied, settings, nil
	}
	return nil, nil, err
}

func forkRunning(ctx context.Context, dataDir string) (_ *store.Store, settings *runSettings, err error) {
	ctx, cancel := context.WithTimeout(ctx, forkTimeout)
	defer cancel()
	key, memory := store.NewKey(), &store.Memory{}
	err = forkMethod.Stream(ctx, datadir.Control(dataDir), forkRequest{Key: key[:]}, func(reply forkReply) error {
		settings = reply.Settings // the last reply has them
		changes := make([]store.Change, 0, len(reply.Records))
		for name, value := range reply.Records {
			changes = append(changes, store.Change{Key: name, Value: value})
		}
		return memory.Commit(changes)
	})
	if err != nil {
		return nil, nil, err
	}
	copied, err := store.Open(memory, key)
	return copied, settings, err
}
