package task

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
)

// The process of an external task is our hold on a service that others start. Its start and its
// stop touch nothing, so they give the service nothing either: what it has is kept from each hold
// to the next, and changes only by an action, or when the service is seen to have started afresh.

// service is what is known of an external service. It outlasts every hold, and every run.
type service struct {
	// Config is a digest of the driver's options. Edited is set from when they change until
	// the service is next seen, which shows whether they now name another.
	Config string `json:"config"`
	Edited bool   `json:"edited,omitempty"`

	// The last process that it was seen to have.
	PID       int       `json:"pid,omitempty"`
	BootID    string    `json:"boot_id,omitempty"`
	StartedAt time.Time `json:"started_at,omitzero"`

	// Given is what it had when it was last let go of.
	Given map[loop.Address]given `json:"given,omitempty"`

	// Written has the latest version of each input, At a time when that was on disk.
	Written map[loop.Address]given `json:"written,omitempty"`
}

type (
	// reloadService and restartService ask whatever manages an external service to act.
	reloadService  struct{}
	restartService struct{}
)

func (reloadService) command()  {}
func (restartService) command() {}

func (d *decision) isExternal() bool { return d.def != nil && d.def.External }

// noteWrites keeps the time at which each new version was first seen to be in place.
func (d *decision) noteWrites() {
	r := &d.record
	if !d.isExternal() {
		if r.Service != nil && d.def != nil && r.Process == nil {
			r.Service, d.dirty = nil, true
		}
		return
	}
	if r.Service == nil {
		r.Service = &service{}
	}
	written := map[loop.Address]given{}
	for _, in := range d.inputs {
		w := r.Service.Written[in.Address]
		if v := in.current.Value; v != nil && v.Version != w.Version && in.Change.Mode != jobspec.Noop {
			w, d.dirty = given{Version: v.Version, ExpiresAt: v.ExpiresAt, Marks: v.Marks, At: d.now}, true
		}
		written[in.Address] = w
	}
	r.Service.Written = written
}

// takeUp makes a new process a hold on the service.
func (d *decision) takeUp(proc *process) {
	s := d.record.Service
	if config := fmt.Sprintf("%x", sha256.Sum256(d.def.Config)); config != s.Config {
		s.Config, s.Edited = config, true
	}
	proc.External, proc.Given, proc.Variables = true, maps.Clone(s.Given), d.variables()
	if proc.Given == nil {
		proc.Given = map[loop.Address]given{}
	}
	proc.give(slices.DeleteFunc(present(d.inputs), func(in input) bool { return in.Change.Mode != jobspec.Noop }))
}

// present returns the inputs that have a value. Only a hold is taken without all of them.
func present(inputs []input) []input {
	return slices.DeleteFunc(slices.Clone(inputs), func(in input) bool { return in.current.Value == nil })
}

// variables returns the versions of the inputs that are in the environment of the task's commands.
func (d *decision) variables() (versions map[loop.Address]resource.Version) {
	for _, in := range d.inputs {
		if !in.InEnv || in.Served {
			continue
		}
		if versions == nil {
			versions = map[loop.Address]resource.Version{}
		}
		if v := in.current.Value; v != nil {
			versions[in.Address] = v.Version
		}
	}
	return versions
}

// follow takes in what the driver says of the service.
func (d *decision) follow(status driver.Status) {
	proc, s := d.record.Process, d.record.Service
	if s == nil || status.Exit != nil {
		return
	}
	wasDown := proc.Down != ""
	if status.Down != proc.Down {
		proc.Down, d.dirty = status.Down, true
	}
	if status.Down != "" {
		if proc.PID = 0; !wasDown && proc.Stop == nil {
			d.emit(event.Event{Type: event.Warning, Form: "{label} gets its files and no action: {error}", Err: proc.downError()})
		}
		return
	}
	// The time alone would not do: it is worked out afresh, and moves with the clock.
	fresh := status.PID != s.PID || d.bootID != s.BootID || (status.PID == 0 && !status.StartedAt.Equal(s.StartedAt))
	moved := wasDown || status.PID != proc.PID
	if proc.PID = status.PID; moved && proc.Stop == nil && d.seen == proc.ID {
		d.emit(proc.announce(event.Event{Type: event.Restored, PID: proc.PID}))
	}
	if s.Edited {
		if s.Edited, d.dirty = false, true; fresh {
			maps.DeleteFunc(proc.Given, func(address loop.Address, _ given) bool { return s.Written[address].Version != 0 })
		}
	}
	if !fresh {
		return
	}
	s.PID, s.BootID, s.StartedAt, d.dirty = status.PID, d.bootID, status.StartedAt, true
	if status.StartedAt.IsZero() || status.StartedAt.After(d.now) {
		return
	}
	proc.StartedAt = status.StartedAt
	for address, w := range s.Written {
		if w.Version != 0 && w.At.Before(status.StartedAt) {
			if proc.Given == nil {
				proc.Given = map[loop.Address]given{}
			}
			proc.Given[address] = w
		}
	}
	if proc.Stop != nil && proc.Stop.At.Before(status.StartedAt) {
		proc.Stop.Restarted = true
	}
}

func (p *process) downError() error {
	return event.ServiceDown.Wrap(fmt.Errorf("its service is down: %s", p.Down))
}

// announce rewords the event of a process that is only a hold.
func (p *process) announce(e event.Event) event.Event {
	if p.External {
		if e.Form = "following {label}"; p.PID != 0 {
			e.Form += " (pid {pid})"
		}
	}
	return e
}

// whyNotRestart returns what keeps an operator from restarting an external service.
func (d *decision) whyNotRestart() error {
	switch proc := d.record.Process; {
	case proc.Down != "":
		return proc.downError()
	case proc.External && !d.def.CanRestart:
		return errors.New("its config gives no way to restart its service")
	}
	return nil
}

// whileHeld does what comes before delivery for an external task, or returns nil.
func (d *decision) whileHeld() command {
	proc := d.record.Process
	outdated := proc.Spec != d.def.digest() || !maps.Equal(proc.Variables, d.variables())
	switch {
	case outdated && len(d.lackingToStart()) == 0:
		return d.beginStop(newStop(toRestart, definitionChanged))
	case proc.Down != "":
		d.pass.status.Down, d.pendingSince = true, time.Time{}
		return d.whileServiceDown()
	}
	return nil
}

// whileServiceDown gives a service that is down its new files. It asks for a turn all the same,
// so that it gets none at which a roll has halted.
func (d *decision) whileServiceDown() command {
	d.takeOutsideTurn()
	if upcoming := d.upcomingForRestart(); len(upcoming) > 0 && len(d.behindReruns(upcoming, false)) == 0 {
		if claim := d.claim(); claim.Limit > 0 && d.record.Turn == nil {
			return takeTurn{claim: claim}
		}
		d.pass.taking = append(d.pass.taking, upcoming...)
	}
	return d.conclude(loop.Result{Err: d.record.Process.downError(), Passive: true})
}

func (d *decision) turnAnsweredWhileServiceDown(granted bool) command {
	if !granted {
		return d.conclude(loop.Result{Err: d.record.Process.downError(), Passive: true, WakeAt: d.now.Add(turnRetry)})
	}
	d.record.Untried = true
	return d.whileServiceDown()
}

// restartServiceOnNewFiles lets in any files that may mend a restart which keeps failing.
func (d *decision) restartServiceOnNewFiles() command {
	if d.takeOutsideTurn(); d.record.Turn != nil || !d.def.Task.Rolls {
		d.take(false)
	}
	if wait := d.awaitTaken(); wait != nil {
		return wait
	}
	return restartService{}
}

// restartsService reports whether a stop is one for which the service must be restarted first.
// An edit is none, as nothing of the task's definition reaches the service. The restart is
// given up if the task is to end, or an edit may have mended what kept it from working.
func (d *decision) restartsService() bool {
	proc := d.record.Process
	s := proc.Stop
	asked := (s.Purpose == toRestart && s.Reason != event.Redefined) || s.Reason == event.CheckFailed
	return proc.External && asked && !s.Restarted && d.unwanted().None() && d.def.CanRestart && proc.Spec == d.def.digest()
}

func (d *decision) serviceRestarted(o outcome) command {
	proc := d.record.Process
	d.record.Untried, d.dirty, d.pass.restartErr = false, d.dirty || d.record.Untried, o.err
	if !o.done {
		return d.fail(cmp.Or(o.err, errors.New("restarting: it was cut short")))
	}
	proc.give(present(d.inputs))
	proc.noteAction(present(d.inputs), o.ended)
	proc.Stop.Restarted, d.dirty = true, true
	return d.whileStopping()
}

// letGo records the end of a hold, and reports whether that is all there is to it.
func (d *decision) letGo(proc *process) bool {
	if d.record.LastExit = nil; d.record.Service != nil {
		d.record.Service.Given = proc.Given
	}
	switch s := proc.Stop; {
	case s == nil: // its driver had lost it, which the service never notices
	case s.Purpose == toEnd || !d.unwanted().None():
		d.emit(event.Event{Type: event.Stopped, Form: "let go of {label}, and left its service alone: {cause}", Causes: s.why().List()})
	case s.Purpose == toFail || s.Restarted:
		return false
	}
	return true
}

// released returns what an external service that is no longer held goes on using, or nil.
func (d *decision) released() *process {
	if s := d.record.Service; s != nil && s.Config != "" && d.record.Process == nil && !d.leaving() {
		return &process{Given: maps.Clone(s.Given)}
	}
	return nil
}

// control has an external service reloaded or restarted. A stop of the engine waits for
// that, as a restart that is cut short may leave the service down.
func (n *node) control(ctx context.Context, p *loop.Pass, what string, do func(driver.Controller, context.Context, string) error) (done bool, err error) {
	proc := n.record.Process
	by, ok := n.sup.Driver(proc.Driver).(driver.Controller)
	if !ok {
		return false, fmt.Errorf("%s: %w", what, driver.ErrUnsupported)
	}
	wanted, over := n.sup.during(ctx, n.address, Killing)
	defer over()
	defer n.sup.invalidate(proc.Driver, proc.ID)
	p.Blocking(func() { err = do(by, wanted, proc.ID) })
	if err != nil && !errors.Is(err, driver.ErrGone) && wanted.Err() == nil {
		return false, fmt.Errorf("%s: %w", what, err)
	}
	return err == nil, nil
}
