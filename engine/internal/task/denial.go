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
// were loaded, and those that are about to end by themselves. The job starts again when
// the denial ends. Other jobs never notice.

var jobDenied = event.JobDenied.Because("its job was denied access")

// checkDenial finds out whether the task is denied.
func (d *decision) checkDenial() {
	if d.phase != Running {
		return
	}
	lacking := d.lacking(true)
	started := d.record.state() == running || d.record.state() == stopping
	// Until all has come to rest, an input may be a stored answer that its server is about to deny.
	if d.supplied = d.supplied || len(lacking) == 0 && (started || d.settled()); d.supplied || started || d.ran || d.record.Ended || d.leaving() {
		d.denied = nil
		return
	}
	for _, in := range lacking {
		if errors.Is(in.current.Err, fault.ErrDenied) {
			was := d.denied
			if d.denied = fmt.Errorf("%s: %w", d.def.Task.Shorten(in.Address), in.current.Err); was == nil {
				d.emit(event.Event{Type: event.Failed, Form: "{label} cannot start: {error}", Err: d.denied})
			}
			return
		}
	}
	// A source that goes from denying to not answering has not relented.
	if !slices.ContainsFunc(lacking, func(in input) bool { return in.current.Err != nil }) {
		d.denied = nil
	}
}

// jobIsDenied is never so for a task that is leaving, as it is no longer part of the job.
func (d *decision) jobIsDenied() bool { return (d.otherDenied || d.denied != nil) && !d.leaving() }

func (d *decision) leaving() bool { return d.def == nil || d.def.Leaving != NotDismissed }

// heldByDenial reports whether the task must be down for as long as its job is denied.
// One that is meant to end, and has begun, is not cut short only to begin again.
func (d *decision) heldByDenial() bool {
	begun := d.record.Process != nil && !d.record.Process.StartedAt.IsZero() && !d.def.longLived()
	return d.jobIsDenied() && !d.spared && !begun && d.phase == Running
}

func (d *decision) whileDenied() command {
	d.pass.status.Denied, d.pass.status.Failed = true, true
	if d.denied != nil {
		return d.conclude(loop.Result{Err: d.denied, Passive: true})
	}
	return d.conclude(loop.Result{Err: jobDenied.Err(), Passive: true})
}

// otherDenied reports whether a job is denied, leaving aside one of its tasks.
func (s *Supervisor) otherDenied(address loop.Address, job string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	denials := s.denials[job]
	return s.deniedAll != nil || len(denials) > 1 || (len(denials) == 1 && denials[address] == nil)
}

// setDenial records whether a task is denied, and has the others look again if that is news.
func (s *Supervisor) setDenial(address loop.Address, err error) {
	s.mu.Lock()
	if err == nil && len(s.denials) == 0 {
		s.mu.Unlock()
		return
	}
	job := address.Parts().Scope()
	before := len(s.denials[job])
	if err != nil {
		if s.denials == nil {
			s.denials = map[string]map[loop.Address]error{}
		}
		if before == 0 {
			s.denials[job] = map[loop.Address]error{}
		}
		s.denials[job][address] = err
	} else if delete(s.denials[job], address); len(s.denials[job]) == 0 {
		delete(s.denials, job)
	}
	var wake []loop.Address
	if (before == 0) != (len(s.denials[job]) == 0) {
		wake = s.reopen()
	}
	s.mu.Unlock()
	if wake != nil {
		s.Loop.Poke(wake...)
	}
}

// DenyAll fails every job, for a denial of something that they all need.
func (s *Supervisor) DenyAll(err error) {
	s.mu.Lock()
	s.deniedAll = err
	wake := s.reopen()
	s.mu.Unlock()
	s.Loop.Poke(wake...)
}

// Denials returns one error for each job that is denied, or one for them all.
func (s *Supervisor) Denials() []error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.deniedAll != nil {
		return []error{s.deniedAll}
	}
	var errs []error
	for _, job := range slices.Sorted(maps.Keys(s.denials)) {
		first := slices.Min(slices.Collect(maps.Keys(s.denials[job])))
		errs = append(errs, fmt.Errorf("%s cannot start: %w", first, s.denials[job][first]))
	}
	return errs
}
