package task

import (
	"errors"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// Dismissal is how a task is told to go while the engine runs on.
type Dismissal string

// The dismissals.
const (
	NotDismissed Dismissal = ""
	Alone        Dismissal = "task"     // the other tasks of its instance stay
	WithInstance Dismissal = "instance" // they all go, and poststop tasks run
)

// Selector is a job, or some of its tasks. An empty Launch, Group or Task, and an Index of
// [AnyIndex], stand for all.
type Selector struct {
	Job    string `json:"job"`
	Launch string `json:"launch,omitempty"`
	Group  string `json:"group,omitempty"`
	Index  int    `json:"index"`
	Task   string `json:"task,omitempty"`
}

// AnyIndex selects every instance of a group.
const AnyIndex = -1

// Selects reports whether a task is among those of s.
func (s Selector) Selects(task loop.Address) bool {
	p := task.Parts()
	return s.covers(Selector{p.Job, p.Launch, p.Group, p.Index, p.Task})
}

func (s Selector) covers(o Selector) bool {
	return s.Job == o.Job && (s.Launch == "" || s.Launch == o.Launch) && (s.Group == "" || s.Group == o.Group) && (s.Index == AnyIndex || s.Index == o.Index) && (s.Task == "" || s.Task == o.Task)
}

// stoppedKey holds the [stopRules].
const stoppedKey = "stopped"

// stopRules is what was stopped and started by hand. The last rule that selects a task
// holds, so a task that is added to a stopped job stays down too. They are never changed in place.
type stopRules []stopRule

type stopRule struct {
	Selector
	Stopped bool `json:"stopped"`
}

func (rules stopRules) dismissal(def *Definition) Dismissal {
	for _, r := range slices.Backward(rules) {
		switch {
		case !r.Selects(def.Task.Address):
		case !r.Stopped:
			return NotDismissed
		case r.Task != "":
			return Alone
		default:
			return WithInstance
		}
	}
	return NotDismissed
}

// with returns the rules with one more, less those that no longer decide anything.
func (rules stopRules) with(next stopRule) stopRules {
	kept := slices.DeleteFunc(slices.Clone(rules), func(r stopRule) bool { return next.covers(r.Selector) })
	if next.Stopped || slices.ContainsFunc(kept, func(r stopRule) bool { return r.Stopped && r.Job == next.Job }) {
		return append(kept, next)
	}
	return kept
}

// SetStopped stops tasks by hand, or lets them start again. That lasts through reloads
// and restarts of the engine. It returns once it is stored, and the tasks then follow.
func (s *Supervisor) SetStopped(tasks Selector, stopped bool) error {
	return s.editRules(func(rules stopRules) stopRules { return rules.with(stopRule{tasks, stopped}) })
}

// ForgetStopped drops what was said by hand of tasks that no job has any more.
func (s *Supervisor) ForgetStopped(defs []*Definition, inScope func(job string) bool) error {
	return s.editRules(func(rules stopRules) stopRules {
		return slices.DeleteFunc(slices.Clone(rules), func(r stopRule) bool {
			return inScope(r.Job) && !slices.ContainsFunc(defs, func(d *Definition) bool { return r.Selects(d.Task.Address) })
		})
	})
}

// ForgetStoppedLaunch drops what was said by hand of a launch that is gone.
func (s *Supervisor) ForgetStoppedLaunch(job, launch string) error {
	return s.editRules(func(rules stopRules) stopRules {
		return slices.DeleteFunc(slices.Clone(rules), func(r stopRule) bool { return r.Job == job && r.Launch == launch })
	})
}

func (s *Supervisor) editRules(edit func(stopRules) stopRules) error {
	s.editingRules.Lock()
	defer s.editingRules.Unlock()
	old := s.stopRules()
	next := edit(old)
	if slices.Equal(old, next) {
		return nil
	}
	if err := s.Env.Store.Put(stoppedKey, next); err != nil {
		return err
	}
	s.mu.Lock()
	s.stopped = next
	wake := s.reopen()
	s.mu.Unlock()
	s.Loop.Poke(wake...)
	s.interruptScripts(func(d *Definition) bool { return next.dismissal(d) != old.dismissal(d) })
	return nil
}

func (s *Supervisor) stopRules() stopRules {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stopped
}

func (s *Supervisor) loadRules() error {
	_, err := s.Env.Store.Get(stoppedKey, &s.stopped)
	if errors.Is(err, store.ErrDamaged) {
		s.Env.Emit(event.Event{Type: event.Warning, Reason: event.RecordDamaged, Form: "starting the tasks that were stopped by hand: {error}", Err: err})
		return nil
	}
	return err
}

// noteDismissal keeps track of whether the task is dismissed. One that comes back starts
// afresh, and if its whole instance went, the tasks that run once do so again.
func (d *decision) noteDismissal() {
	r := &d.record
	how, _ := d.dismissal(d.def)
	if d.pass.status.Dismissed = how != NotDismissed; how == r.Dismissed {
		return
	}
	if how == NotDismissed {
		if r.Failure != "" || (r.Dismissed == WithInstance && d.def.isHook()) {
			d.revive()
		}
		r.Backoff = backoff{}
	}
	r.Dismissed, d.dirty = how, true
}
