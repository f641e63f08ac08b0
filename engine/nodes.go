package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/state/etcd"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/trust/keyring"
)

const nodesMethod control.Method[none, []api.Node] = "nodes"

const (
	// summaryGap is the least time between two summaries of one host.
	summaryGap = time.Second

	// maxTroubled bounds the resources that a summary names.
	maxTroubled = 10
)

// Nodes returns the live hosts, by name. It asks the shared store if l names one,
// and otherwise has the engine on the data directory ask its own.
func Nodes(ctx context.Context, l Location) ([]api.Node, error) {
	l, err := l.withDefaults()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	if l.Store == "" {
		return nodesMethod.Call(ctx, datadir.Control(l.DataDir), none{})
	}
	return l.readNodes(ctx)
}

// handleShared adds the calls about the shared state to the control socket.
func (r *runner) handleShared(mux *http.ServeMux) {
	backupMethod.Handle(mux, func(context.Context, none) (backupReply, error) {
		local, err := r.dir.Store.Fork() // of one moment
		if err != nil {
			return backupReply{}, err
		}
		return r.config.backUp(local, r.dir.Key)
	})
	nodesMethod.Handle(mux, func(ctx context.Context, _ none) ([]api.Node, error) {
		if r.config.Store != "" {
			return r.config.readNodes(ctx)
		}
		return nodesOf(map[string][]byte{r.config.Node: r.summarise()}, r.env.Shared.List("")), nil
	})
}

func (l Location) readNodes(ctx context.Context) ([]api.Node, error) {
	config, key, err := l.etcd()
	if err != nil {
		return nil, err
	}
	contents, err := etcd.Read(ctx, config, key)
	if err == nil && len(contents.Origins) == 0 {
		// No hosts would read as no trouble.
		return nil, fmt.Errorf("%s: %w", l.Store, etcd.ErrNoStore)
	}
	return nodesOf(contents.Statuses, contents.Entries), err
}

func nodesOf(summaries map[string][]byte, entries []shared.Entry) []api.Node {
	lags := keyring.Lags(entries)
	nodes := make([]api.Node, len(summaries))
	for i, name := range slices.Sorted(maps.Keys(summaries)) {
		n := &nodes[i]
		_ = json.Unmarshal(summaries[name], n) // a host that has just joined has none yet
		n.Name = name
		for _, lag := range lags[name] {
			n.Lags = append(n.Lags, api.Lag{Address: string(lag.Address), Tasks: lag.Tasks})
		}
	}
	return nodes
}

// summarise leaves out times and pids, so that a renewal costs etcd no write.
func (r *runner) summarise() []byte {
	var n api.Node
	for _, res := range r.status().Resources {
		if res.Kind == resource.TaskKind {
			n.Tasks++
		}
		if res.State == api.Running {
			n.Running++
		}
		if res.Troubled() {
			if n.Troubled++; n.Troubled <= maxTroubled {
				n.Trouble = append(n.Trouble, res.Address)
			}
		}
	}
	summary, _ := json.Marshal(n) // strings and numbers
	return summary
}

// publishSummaries tells the other hosts how this one is, soon after each change.
func (r *runner) publishSummaries(ctx context.Context) {
	if r.config.Store == "" {
		return
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.graph.Activity():
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(summaryGap):
		}
		r.env.Shared.Announce(shared.Statuses+r.config.Node, r.summarise())
	}
}
