package keyring

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
)

const (
	// maxNamed bounds the tasks that a report or a message names.
	maxNamed = 10

	// maxCoordinators is how many of a ring's hosts, the first by name, hear of every host's
	// progress. If all did, a rotation's traffic would grow with the square of their number.
	maxCoordinators = 5
)

// Report is what one live host says to the others that share a ring. It is announced in two
// parts: Spec to all, and the rest, which changes during a rotation, to the coordinators.
type Report struct {
	// Spec is how the host's job files declare the ring.
	Spec string `json:"spec,omitempty"`

	// InParts is unset on a host of the first release. That announces all of its report to
	// all, and cannot coordinate, as it does not hear of the others' progress.
	InParts bool `json:"in_parts,omitempty"`

	// Trusts is the next key, once every task of the host has been given it.
	Trusts  string   `json:"trusts,omitempty"`
	Lagging []string `json:"lagging,omitempty"`

	// Behind says that Lagging lack even the key that signs, as after an absence.
	Behind bool `json:"behind,omitempty"`

	// Released is the revoked keys that no task of the host uses.
	Released []string `json:"released,omitempty"`
}

// holdings is who holds what, on this host and the others, during one pass.
type holdings struct {
	subject loop.Address
	holders func() resource.Holders // costs a walk of the graph, so only a rotation asks
	peers   map[string]Report       // by node
	clock   clockStatus

	// coordinators is nil if this host is one. Otherwise it does not hear of the peers' progress.
	coordinators []string

	busy   func(task loop.Address) bool
	active *Key
}

// holdersOf takes nothing for known of a task that had ended and is now in a pass, as it
// may be starting.
func holdersOf(p *loop.Pass) resource.Holders {
	holders := resource.PastAndPresentHoldersOf(p)
	for i, t := range holders {
		if t.Value != nil && t.Value.Ended && p.Busy(t.Address) {
			holders[i].Value = nil
		}
	}
	return holders
}

func reportPrefix(subject loop.Address) string { return shared.Reports + string(subject) + "/" }

func progressPrefix(subject loop.Address) string { return shared.Progress + string(subject) + "/" }

// decodeReport joins the parts of a report. One that cannot be read confirms nothing.
func decodeReport(spec, progress []byte) (r Report) {
	if json.Unmarshal(spec, &r) == nil && r.InParts {
		_ = json.Unmarshal(progress, &r)
	}
	return r
}

// publish announces this host's report.
func (r Report) publish(env *resource.Env, subject loop.Address) {
	spec, _ := json.Marshal(Report{Spec: r.Spec, InParts: true}) // strings only
	var progress []byte
	if r.Trusts != "" || r.Behind || len(r.Lagging)+len(r.Released) > 0 {
		r.Spec = ""
		progress, _ = json.Marshal(r)
	}
	env.Shared.Announce(progressPrefix(subject)+env.Node, progress)
	env.Shared.Announce(reportPrefix(subject)+env.Node, spec)
}

func peerReports(env *resource.Env, subject loop.Address) map[string]Report {
	peers := map[string]Report{}
	for _, e := range env.Shared.List(reportPrefix(subject)) {
		if node := strings.TrimPrefix(e.Key, reportPrefix(subject)); node != env.Node {
			peers[node] = decodeReport(e.Value, env.Shared.Get(progressPrefix(subject)+node).Value)
		}
	}
	return peers
}

// otherCoordinators returns a ring's coordinators, or nil if the node self is one.
func otherCoordinators(self string, peers map[string]Report) []string {
	ahead := slices.DeleteFunc(slices.Sorted(maps.Keys(peers)), func(node string) bool { return node > self || !peers[node].InParts })
	if len(ahead) < maxCoordinators {
		return nil
	}
	return ahead[:maxCoordinators]
}

func (h holdings) lacking(id string) []string {
	return append(loop.Strings(h.holders().Lacking(h.subject, id)), h.awaited(func(r Report) bool { return r.Trusts != id })...)
}

func (h holdings) using(id string) []string {
	return append(loop.Strings(h.tasksUsing(id)), h.awaited(func(r Report) bool { return !slices.Contains(r.Released, id) })...)
}

// awaited names the hosts that have yet to take a step. Only a coordinator can find that there is none.
func (h holdings) awaited(pending func(Report) bool) []string {
	if h.coordinators != nil {
		return []string{"the hosts that node " + h.coordinators[0] + " waits for"}
	}
	return h.nodes(pending)
}

// tasksUsing also counts a task that is held up in a call, and last named an older key than the
// one that signs. Its files may have had any key since.
func (h holdings) tasksUsing(id string) []loop.Address {
	tasks := h.holders().Using(h.subject, id)
	isOld := func(m resource.Mark) bool {
		return m.Subject == h.subject && m.Role == resource.Uses && h.active != nil && m.ID != h.active.ID
	}
	for _, t := range h.holders() {
		if t.Value != nil && !slices.Contains(tasks, t.Address) && slices.ContainsFunc(t.Value.Holds, isOld) && h.busy(t.Address) {
			tasks = append(tasks, t.Address)
		}
	}
	return tasks
}

func (h holdings) disagreeing(spec string) []string {
	return h.nodes(func(r Report) bool { return r.Spec != spec })
}

func (h holdings) nodes(match func(Report) bool) []string {
	var names []string
	for node, r := range h.peers {
		if match(r) {
			names = append(names, "node "+node)
		}
	}
	slices.Sort(names)
	return names
}

func (h holdings) report(r Ring, spec string) Report {
	report := Report{Spec: spec}
	if r.Next != nil {
		lagging := h.holders().Lacking(h.subject, r.Next.ID)
		if len(lagging) == 0 {
			report.Trusts = r.Next.ID
		}
		report.Lagging = loop.Strings(lagging[:min(len(lagging), maxNamed)])
	}
	if r.Shared && r.Active != nil && len(r.Old) > 0 {
		if lagging := h.holders().Lacking(h.subject, r.Active.ID); len(lagging) > 0 {
			report.Behind, report.Lagging = true, loop.Strings(lagging[:min(len(lagging), maxNamed)])
		}
	}
	for _, k := range r.Old {
		if k.Revoked && len(h.tasksUsing(k.ID)) == 0 {
			report.Released = append(report.Released, k.ID)
		}
	}
	return report
}

// Lag says that a host has yet to give some tasks a ring's newest key.
type Lag struct {
	Address loop.Address
	Tasks   []string
}

// Lags returns who lags, by node, from all the entries of a store.
func Lags(entries []shared.Entry) map[string][]Lag {
	next := map[loop.Address]string{} // by address
	progress := map[string][]byte{}   // by ADDRESS/NODE
	for _, e := range entries {
		if rest, ok := strings.CutPrefix(e.Key, shared.Progress); ok {
			progress[rest] = e.Value
		} else if isRing(e.Key) {
			if ring, err := Decode(e); err == nil && ring.Next != nil {
				next[AddressOf(e.Key)] = ring.Next.ID
			}
		}
	}
	lags := map[string][]Lag{}
	for _, e := range entries {
		rest, isReport := strings.CutPrefix(e.Key, shared.Reports)
		if !isReport {
			continue
		}
		r := decodeReport(e.Value, progress[rest])
		subject, node, _ := strings.Cut(rest, "/")
		address := loop.Address(subject)
		if id := next[address]; r.Behind || (id != "" && r.Trusts != id) {
			lags[node] = append(lags[node], Lag{address, r.Lagging})
		}
	}
	return lags
}

func nameSome(names []string) string {
	if len(names) > maxNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNamed], ", "), len(names)-maxNamed)
	}
	return strings.Join(names, ", ")
}
