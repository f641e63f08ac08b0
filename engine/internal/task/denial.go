package task

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
)

// A denial that keeps a task from its first start fails the task's job: its other
// tasks stop or do not start, but for those that were running before the job files
// were loaded, and those that are about to end by themselves. The job starts again when the denial ends. Other jobs never notice.

var jobDenied = event.JobDenied.Because("its job was denied access")

// checkDenial finds out whether the task or its job is denied.
func (n *node) checkDenial(p *pass) {
	if p.phase == Running {
		n.updateDenial(p)
	}
	var job string
	if n.def != nil {
		job = n.def.Task.Job.Name
	}
	p.jobDenied = n.sup.setDenial(n.address, job, n.denied)
}

func (n *node) updateDenial(p *pass) {
	lacking := n.lacking(p, true)
	started := n.record.Process != nil && !n.record.Process.StartedAt.IsZero()
	if n.supplied = n.supplied || len(lacking) == 0; n.supplied || started || n.ran || n.record.Ended {
		n.denied = nil
		return
	}
	for _, in := range lacking {
		if errors.Is(in.current.Err, fault.ErrDenied) {
			was := n.denied
			if n.denied = fmt.Errorf("%s: %w", n.def.Task.Shorten(in.Address), in.current.Err); was == nil {
				n.emit(event.Event{Type: event.Failed, Form: "{label} cannot start: {error}", Err: n.denied})
			}
			return
		}
	}
	// A source that goes from denying to not answering has not relented.
	if !slices.ContainsFunc(lacking, func(in input) bool { return in.current.Err != nil }) {
		n.denied = nil
	}
}

// heldByDenial reports whether the task must be down for as long as its job is denied.
// One that is meant to end, and has begun, is not cut short only to begin again.
func (n *node) heldByDenial(p *pass) bool {
	begun := n.record.Process != nil && !n.record.Process.StartedAt.IsZero() && !n.def.longLived()
	return p.jobDenied && !n.spared && !begun && p.phase == Running
}

func (n *node) whileDenied(p *pass) loop.Result {
	p.state.Denied, p.state.Failed = true, true
	if n.denied != nil {
		return loop.Result{Err: n.denied, Passive: true}
	}
	return loop.Result{Err: jobDenied.Err(), Passive: true}
}

type denial struct {
	job string
	err error
}

// setDenial records whether a task is denied, and reports whether its job is.
func (s *Supervisor) setDenial(address loop.Address, job string, err error) bool {
	s.mu.Lock()
	if s.denials == nil {
		s.denials, s.deniedJobs = map[loop.Address]denial{}, map[string]int{}
	}
	jobs := len(s.deniedJobs)
	if old, had := s.denials[address]; had {
		if s.deniedJobs[old.job]--; s.deniedJobs[old.job] == 0 {
			delete(s.deniedJobs, old.job)
		}
	}
	if delete(s.denials, address); err != nil {
		s.denials[address] = denial{job, err}
		s.deniedJobs[job]++
	}
	denied := s.deniedJobs[job] > 0 || s.deniedAll != nil
	var wake []loop.Address
	if jobs != len(s.deniedJobs) {
		wake = s.reopen()
	}
	s.mu.Unlock()
	if wake != nil {
		s.Wake(wake...)
	}
	return denied
}

// DenyAll fails every job, for a denial of something that they all need.
func (s *Supervisor) DenyAll(err error) {
	s.mu.Lock()
	s.deniedAll = err
	wake := s.reopen()
	s.mu.Unlock()
	s.Wake(wake...)
}

// Denials returns one error for each job that is denied, or one for them all.
func (s *Supervisor) Denials() []error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.deniedAll != nil {
		return []error{s.deniedAll}
	}
	var errs []error
	told := map[string]bool{}
	for _, address := range slices.Sorted(maps.Keys(s.denials)) {
		if d := s.denials[address]; !told[d.job] {
			told[d.job], errs = true, append(errs, fmt.Errorf("%s cannot start: %w", address, d.err))
		}
	}
	return errs
}
