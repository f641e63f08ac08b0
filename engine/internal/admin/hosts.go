package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/etcd"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/trust/keyring"
)

const (
	// nodesTimeout keeps a monitoring script from hanging on an engine or a store that is frozen.
	nodesTimeout = 15 * time.Second

	// maxTroubled bounds the resources that a summary names.
	maxTroubled = 10
)

// Nodes returns the live hosts, by name. It asks the shared store if there is one,
// and otherwise has the engine on the data directory ask its own.
func (a Admin) Nodes(ctx context.Context) ([]api.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, nodesTimeout)
	defer cancel()
	if !a.IsShared() {
		nodes, err := a.client().Nodes(ctx)
		return withReasons(nodes), err
	}
	key, err := a.StoreKey()
	if err != nil {
		return nil, err
	}
	contents, err := etcd.Read(ctx, a.Store, key)
	if err == nil && len(contents.Origins) == 0 {
		// No hosts would read as no trouble.
		return nil, fmt.Errorf("%s: %w", a.Store.URL, etcd.ErrNoStore)
	}
	return NodesOf(contents.Statuses, contents.Entries), err
}

// NodesOf returns the hosts that gave some summaries, with their lags as a store's entries show them.
func NodesOf(summaries map[string][]byte, entries []shared.Entry) []api.Node {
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
	return withReasons(nodes)
}

// withReasons works out the reasons that a summary leaves out. A host of the first
// release gives none.
func withReasons(nodes []api.Node) []api.Node {
	for i := range nodes {
		n := &nodes[i]
		n.Reason = string(event.UpToDate)
		for j := range n.Lags {
			n.Lags[j].Reason, n.Reason = string(event.TrustLagging), string(event.TrustLagging)
		}
		reasons := map[string]string{}
		for _, address := range n.Trouble {
			reasons[address] = cmp.Or(n.TroubleReasons[address], string(event.Unrecorded))
		}
		if len(n.Trouble) > 0 {
			n.Reason, n.TroubleReasons = reasons[n.Trouble[0]], reasons
		}
	}
	return nodes
}

// Summarise returns what a host tells the others of its status. It leaves out times
// and pids, so that a renewal costs etcd no write.
func Summarise(status api.Status) []byte {
	n := api.Node{TroubleReasons: map[string]string{}}
	for _, res := range status.Resources {
		if res.Kind == resource.TaskKind {
			n.Tasks++
		}
		if res.State == api.Running {
			n.Running++
		}
		if res.Troubled() {
			if n.Troubled++; n.Troubled <= maxTroubled {
				n.Trouble, n.TroubleReasons[res.Address] = append(n.Trouble, res.Address), res.Reason
			}
		}
	}
	summary, _ := json.Marshal(n) // strings and numbers
	return summary
}
