package plan

import (
	"cmp"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/task"
)

// The actions that no event announces.
const (
	reconfigure = "reconfigure"
	wait        = "wait"
	fail        = "fail"
)

// launch is the action of a periodic job.
const launch = "launch"

// actions names what each event of a run was planned as. The others are no action.
var actions = map[event.Type]string{
	event.Created: "create", event.Renewed: "renew", event.Updated: "update", event.Repaired: "repair",
	event.Removed: "remove", event.Rotation: "rotate", event.Installed: "install", event.ServiceReloaded: "reload", event.Launched: launch,
	event.Started: "start", event.Restarted: "restart", event.Signalled: "signal", event.Scripted: "script", event.Stopped: "stop",
}

// stepOf returns the step that an event announces, if it announces one.
func stepOf(e event.Event) (api.Change, bool) {
	s := api.Change{Address: string(e.Address), Action: actions[e.Type], Detail: e.Signal + e.Command, Reason: string(e.Why()), Reasons: event.Texts(e.Causes)}
	if e.Type == event.Rotation {
		s.Detail = e.Headline()
	}
	if e.Type == event.Installed || e.Type == event.Repaired {
		s.Detail = e.Detail
	}
	if len(s.Reasons) == 0 {
		s.Reasons = []string{cmp.Or(usualCauses[e.Why()], "its content changed")}
	}
	has := func(r event.Reason) bool {
		return slices.ContainsFunc(e.Causes, func(c event.Cause) bool { return c.Reason == r })
	}
	s.Unsure = e.Type != event.Created && !has(event.Redefined) && has(event.InputUnknown)
	return s, s.Action != "" && s.Address != ""
}

// usualCauses has words for the reasons that an event gives with no cause.
var usualCauses = map[event.Reason]string{
	event.New:         "it does not exist yet",
	event.Due:         "it is due",
	event.FileAltered: "its file is missing or altered",
	event.NotNeeded:   "it is no longer needed",
	event.NotRunning:  "it is not running",
}

// steps turns what a graph did, and where it came to rest, into a plan.
func steps(events []event.Event, views []loop.View, diffs map[loop.Address][]api.Difference, leaving []*task.Definition) []api.Change {
	list := []api.Change{}
	seen := map[[3]string]bool{}
	add := func(s api.Change) {
		if key := [3]string{s.Address, s.Action, s.Detail}; !seen[key] {
			seen[key] = true
			s.Diff = diffs[loop.Address(s.Address)]
			delete(diffs, loop.Address(s.Address))
			list = append(list, s)
		}
	}
	for _, e := range events {
		// Something new that is then brought up to date, as its inputs move, is created once.
		if s, ok := stepOf(e); ok && (e.Type != event.Updated || !seen[[3]string{s.Address, actions[event.Created]}]) {
			add(s)
		}
	}
	kinds, stopped := map[loop.Address]string{}, map[loop.Address]bool{}
	for _, v := range views {
		state, _ := v.Output.(*resource.TaskState)
		stopped[v.Address] = state != nil && state.Dismissed && state.Ended
	}
	for _, v := range views {
		if kinds[v.Address] = v.Kind; v.Kind != "" {
			if s, ok := unfinished(v); ok && (s.Action != wait || !stopped[v.Address.Task()]) {
				add(s)
			}
		}
	}
	for address := range diffs {
		add(api.Change{Address: string(address), Action: reconfigure, Reason: string(event.Edited), Reasons: []string{"its settings changed"}})
	}
	for i, s := range list {
		address := loop.Address(s.Address)
		list[i].Kind = cmp.Or(kinds[address], kindOf(address))
	}
	// Removals come last, and stay in the order in which they happen.
	removed := map[loop.Address]bool{}
	for _, def := range leaving {
		removed[def.Task.Address] = true
	}
	slices.SortStableFunc(list, func(x, y api.Change) int {
		switch a, b := loop.Address(x.Address), loop.Address(y.Address); {
		case removed[a.Task()] && removed[b.Task()]:
			return 0
		case removed[a.Task()]:
			return 1
		case removed[b.Task()]:
			return -1
		default:
			return loop.CompareAddresses(a, b)
		}
	})
	return list
}

// unfinished returns what is left to say of a node that has come to rest.
func unfinished(v loop.View) (api.Change, bool) {
	s := api.Change{Address: string(v.Address)}
	state, _ := v.Output.(*resource.TaskState)
	down := state != nil && state.ProcessID == "" && !state.Ended && !state.Poststop
	switch {
	case down && v.Passive && len(v.Waiting) == 0 && !v.NextAt.IsZero():
		s.Action, s.Reason, s.Reasons = actions[event.Started], string(event.NotRunning), []string{"its back-off is about to end", v.Err.Error()}
	case v.Err != nil && (!v.Passive || state != nil && state.Failed):
		s.Action, s.Reason, s.Reasons = fail, string(event.ReasonOf(v.Err)), []string{v.Err.Error()}
	case len(v.Waiting) > 0 && (down || v.Output == nil || state != nil && len(state.Owed) > 0 || isStale(v)):
		s.Action, s.Reason, s.Reasons = wait, string(event.InputMissing), []string{"it needs " + strings.Join(v.Waiting, ", ")}
	}
	return s, s.Action != ""
}

// isStale reports whether a node keeps an old output, as against one that is
// part of the way through a rotation.
func isStale(v loop.View) bool {
	_, isValue := v.Output.(*resource.Value)
	return isValue
}

// kindOf reads the kind of a resource that has gone from its address.
func kindOf(address loop.Address) string {
	return cmp.Or(address.Parts().Kind, resource.TaskKind)
}
