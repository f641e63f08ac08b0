package control

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/reconcile/reconcile/engine/internal/state/store"
)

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
	Settings *Settings         `json:"settings,omitempty"`
	Records  map[string][]byte `json:"records,omitempty"`
}

// Settings is the part of how an engine was started that bears on a plan.
type Settings struct {
	DataDir      string        `json:"data_dir"`
	Node         string        `json:"node"`
	AllowRead    []string      `json:"allow_read,omitempty"`
	AllowWrite   []string      `json:"allow_write,omitempty"`
	DenyRead     []string      `json:"deny_read,omitempty"`
	IssuerKeyTTL time.Duration `json:"issuer_key_ttl_ns"`
	Prune        bool          `json:"prune,omitempty"`

	// Input is nil from the first release.
	Input *Input `json:"input,omitempty"`
}

// Input is what an engine reads at each reload. Its paths are absolute, but for "-".
type Input struct {
	Paths     []string `json:"paths"`
	Stdin     []byte   `json:"stdin,omitempty"`
	Vars      []string `json:"vars,omitempty"`
	VarFiles  []string `json:"var_files,omitempty"`
	Environ   []string `json:"environ,omitempty"` // as far as job files can read it
	PluginDir string   `json:"plugin_dir,omitempty"`
}

// HandleFork serves copies of a store.
func HandleFork(mux *http.ServeMux, s *store.Store, settings Settings) {
	fork.HandleStream(mux, func(_ context.Context, q forkRequest, send func(forkReply) error) error {
		return q.serve(s, settings, send)
	})
}

func (q forkRequest) serve(s *store.Store, settings Settings, send func(forkReply) error) error {
	if len(q.Key) != len(store.Key{}) {
		return errors.New("the key for the copy has the wrong size")
	}
	records, size := map[string][]byte{}, 0
	err := s.Export(store.Key(q.Key), func(record store.Change) error {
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
	return send(forkReply{Records: records, Settings: &settings})
}

// Fork returns a copy in memory of the engine's store, and the settings that it runs with.
func (c Client) Fork(ctx context.Context) (_ *store.Store, settings *Settings, err error) {
	ctx, cancel := context.WithTimeout(ctx, forkTimeout)
	defer cancel()
	key, memory := store.NewKey(), &store.Memory{}
	err = fork.stream(ctx, c.socketDir(), forkRequest{Key: key[:]}, func(reply forkReply) error {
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
