package task

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

var definitionChanged = event.Redefined.Because("its definition changed")

// action is one thing to do to a process, and the inputs that it delivers.
type action struct {
	change jobspec.ChangeMode
	inputs []input

	// upcoming is the inputs whose files a restart has yet to take.
	upcoming []input

	// redefined is set on a restart that the task's own definition calls for.
	redefined bool

	byHand bool
}

// pending is all that a process is owed.
type pending struct {
	actions []action
	splay   time.Duration

	// expires is when the first of what the process holds in their place runs out.
	expires time.Time
}

// pendingFor compares what a process has been given with what there is. A restart covers
// everything; otherwise each distinct signal and script goes once, signals first.
func pendingFor(p *process, spec string, inputs []input) pending {
	var d pending
	restart := action{change: jobspec.ChangeMode{Mode: jobspec.ModeRestart}, redefined: p.Spec != spec, byHand: p.Asked != 0}
	needed := restart.redefined || restart.byHand
	for _, in := range inputs {
		in, again := p.toRepeat(in)
		had, v := p.Given[in.Address], in.current.Value
		if in.Change.Mode == jobspec.Noop || v == nil || (v.Version == had.Version && !again) {
			continue
		}
		d.splay, d.expires = max(d.splay, in.Change.Splay), resource.Earliest(d.expires, had.ExpiresAt)
		restart.inputs = append(restart.inputs, in)
		needed = needed || in.Change.Mode == jobspec.ModeRestart

		i := slices.IndexFunc(d.actions, func(a action) bool { return sameAction(a.change, in.Change) })
		if i < 0 {
			i, d.actions = len(d.actions), append(d.actions, action{change: in.Change})
		}
		a := &d.actions[i]
		a.inputs, a.change.FailOnError = append(a.inputs, in), a.change.FailOnError || in.Change.FailOnError
		a.change.Script.Timeout = max(a.change.Script.Timeout, in.Change.Script.Timeout)
	}
	if needed {
		d.actions = []action{restart}
	}
	slices.SortStableFunc(d.actions, func(a, b action) int { return strings.Compare(string(b.change.Mode), string(a.change.Mode)) })
	return d
}

// with adds the restart that upcoming outputs will call for. It covers every other action.
func (d pending) with(upcoming []input, p *process) pending {
	if len(upcoming) == 0 {
		return d
	}
	if !d.isRestart() {
		d.actions = []action{{change: jobspec.ChangeMode{Mode: jobspec.ModeRestart}}}
	}
	for _, in := range upcoming {
		d.splay, d.expires = max(d.splay, in.Change.Splay), resource.Earliest(d.expires, p.Given[in.Address].ExpiresAt)
	}
	d.actions[0].upcoming = upcoming
	return d
}

func sameAction(a, b jobspec.ChangeMode) bool {
	return a.Mode == b.Mode && a.Signal == b.Signal && a.Script.Command == b.Script.Command && slices.Equal(a.Script.Args, b.Script.Args)
}

func (d pending) isRestart() bool {
	return len(d.actions) == 1 && d.actions[0].change.Mode == jobspec.ModeRestart
}

func (a action) String() string {
	switch a.change.Mode {
	case jobspec.ModeSignal:
		return "signal " + a.change.Signal
	case jobspec.ModeScript:
		return "script " + a.change.Script.Command
	case jobspec.ModeReload:
		return "reload"
	}
	return "restart"
}

// why returns the action's reason in one line, and the chains of causes behind it.
func (a action) why() (event.Cause, []event.Cause) {
	var nearest, causes []event.Cause
	if a.redefined {
		nearest, causes = definitionChanged.List(), definitionChanged.List()
	}
	if a.byHand {
		nearest, causes = append(nearest, event.AskedFor), append(causes, event.AskedFor)
	}
	var chains [][]event.Cause
	for _, in := range a.inputs {
		chains = append(chains, event.At(in.current.Value.Causes(), in.Address))
	}
	for _, in := range a.upcoming {
		chains = append(chains, event.At(in.upcoming().Why, in.Address))
	}
	for _, chain := range chains {
		nearest = append(nearest, chain[:min(1, len(chain))]...)
		for _, cause := range chain {
			if !slices.ContainsFunc(causes, func(c event.Cause) bool { return c.Text == cause.Text }) {
				causes = append(causes, cause)
			}
		}
	}
	reason := event.InputChanged
	switch {
	case a.redefined:
		reason = definitionChanged.Reason
	case a.byHand:
		reason = event.ByHand
	case len(a.upcoming) == 0 && !slices.ContainsFunc(a.inputs, func(in input) bool { return !in.again }):
		reason = event.Unconfirmed
	}
	return reason.Because(strings.Join(event.Texts(nearest), ", ")), causes
}

// give records that the process has the versions that this pass read.
func (p *process) give(inputs []input) {
	if p.Given == nil {
		p.Given = map[loop.Address]given{}
	}
	for _, in := range inputs {
		had, v := p.Given[in.Address], in.current.Value
		had.Version, had.ExpiresAt, had.Marks = v.Version, v.ExpiresAt, v.Marks
		p.Given[in.Address] = had
	}
}

// holdings returns the marks of what the task holds. One that is not running, or
// that reads an input without being told, holds what is on disk.
func (d *decision) holdings() (marks []resource.Mark, known bool) {
	proc, known := cmp.Or(d.record.Process, d.released()), true
	if d.pass.status.Ended && proc == nil {
		return nil, true
	}
	if proc != nil && proc.Down != "" {
		proc = nil
	}
	if proc != nil && proc.Environment != nil {
		marks = proc.Environment.Marks
	}
	for _, in := range d.inputs {
		var had given
		if proc != nil {
			had = proc.Given[in.Address]
		}
		switch v := in.current.Value; {
		case v != nil && (proc == nil || in.Change.Mode == jobspec.Noop):
			marks = resource.MergeMarks(marks, v.Marks)
		case v != nil && v.Version == had.Version:
			// A lease lasts longer at each renewal, and stays the same version.
			proc.give([]input{in})
			marks = resource.MergeMarks(marks, v.Marks)
		case v != nil && had.Version != 0:
			// It may read the new files at any moment, before it is told to.
			marks = resource.MergeMarks(marks, resource.Between(had.Marks, v.Marks))
		case had.Version != 0:
			// Until the input has had a pass, its files may be newer than what was given.
			marks, known = resource.MergeMarks(marks, had.Marks), known && in.current.Passed
		case !in.current.Passed || (v != nil && len(v.Marks) > 0):
			known = false
		}
	}
	return marks, known
}
