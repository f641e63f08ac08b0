package keyring

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
)

// maxNamed bounds the tasks that a report or a message names.
const maxNamed = 10

// Report is what one live host says of its tasks, to the others that share a ring.
type Report struct {
	// Spec is how the host's job files declare the ring.
	Spec string `json:"spec,omitempty"`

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

func peerReports(env *resource.Env, subject loop.Address) map[string]Report {
	peers := map[string]Report{}
	for _, e := range env.Shared.List(reportPrefix(subject)) {
		if node := strings.TrimPrefix(e.Key, reportPrefix(subject)); node != env.Node {
			var r Report
			_ = json.Unmarshal(e.Value, &r) // one that cannot be read confirms nothing
			peers[node] = r
		}
	}
	return peers
}

func (h holdings) lacking(id string) []string {
	return append(loop.Strings(h.holders().Lacking(h.subject, id)), h.nodes(func(r Report) bool { return r.Trusts != id })...)
}

func (h holdings) using(id string) []string {
	return append(loop.Strings(h.tasksUsing(id)), h.nodes(func(r Report) bool { return !slices.Contains(r.Released, id) })...)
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
	for _, e := range entries {
		if isRing(e.Key) {
			if ring, err := Decode(e); err == nil && ring.Next != nil {
				next[AddressOf(e.Key)] = ring.Next.ID
			}
		}
	}
	lags := map[string][]Lag{}
	for _, e := range entries {
		var r Report
		rest, isReport := strings.CutPrefix(e.Key, shared.Reports)
		if !isReport || json.Unmarshal(e.Value, &r) != nil {
			continue
		}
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
