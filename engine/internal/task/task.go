// Package task is the node that owns a task's process: it starts it once its
// inputs are in place, finds it again after a crash, delivers changes to it, and
// stops it.
//
// For each process the store keeps the version of each input that it has been
// given. An action is owed exactly when that differs from the current version, so
// what is owed is derived on every pass and never has to be remembered.
package task

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/plugins/driver"
)

type node struct {
	sup     *Supervisor
	env     *resource.Env
	address loop.Address
	label   string

	// def is nil for a task that has left the job.
	def *Definition

	memory

	// refused is why the driver would not start the task. Only a reload or a restart
	// by hand tries again.
	refused error

	// denied is the denial that keeps the task from its first start.
	denied error
}

// memory is what a task knows beyond its record, and keeps through a reload.
type memory struct {
	record  record
	loaded  bool
	dirty   bool
	indexed ref

	seen     string // the process that this engine has announced
	found    string // the process that was running when this engine first looked
	spared   bool   // it was running before the job files were last loaded
	supplied bool   // it has had all its inputs while this engine ran
	ran      bool   // it has had a process while this engine ran

	lackingSince time.Time
	told         string // the last thing said of a wait, so that it is said once
	settleSince  time.Time
	owedSince    time.Time
	splay        float64
	readySince   time.Time
	awaitingTurn bool
	haltedAt     time.Time // the turn whose halt has been told
	diedWith     map[loop.Address]given

	restartByHand bool
	signalByHand  []string

	state *resource.TaskState
}

// pass is what one call of Reconcile has read.
type pass struct {
	*loop.Pass
	ctx    context.Context
	now    time.Time
	phase  Phase
	inputs []input
	state  resource.TaskState

	tookTurn  bool
	jobDenied bool
}

// input is one of the task's inputs, as it is now.
type input struct {
	*resource.Input
	current loop.Input[resource.Value]
}

// New returns the node of a task.
func New(sup *Supervisor, def *Definition) loop.Spec {
	n := &node{sup: sup, env: sup.Env, address: def.Task.Address, label: def.Task.Label, def: def}
	spec := loop.Spec{Address: n.address, Kind: resource.TaskKind, Node: n}
	for _, in := range def.Inputs {
		spec.Inputs = append(spec.Inputs, in.Address)
	}
	return spec
}

// Retire returns a node that stops a task which has left the job, and forgets it.
func Retire(sup *Supervisor, address loop.Address) loop.Spec {
	return loop.Spec{Address: address, Kind: resource.TaskKind, Node: &node{sup: sup, env: sup.Env, address: address, label: string(address)}}
}

// Inherit implements [loop.Heir].
func (n *node) Inherit(previous loop.Node) {
	if old, ok := previous.(*node); ok {
		n.memory = old.memory
		n.spared = n.ran && n.state != nil && !n.state.Ended && !n.state.Denied
		if n.def != nil && old.def != nil && n.def.digest() != old.def.digest() {
			n.record.Backoff.Delay = 0 // the edit may be the cure
		}
	}
}

func (n *node) Reconcile(ctx context.Context, lp *loop.Pass) loop.Result {
	if err := n.load(); err != nil {
		return loop.Result{Err: err}
	}
	p := &pass{Pass: lp, ctx: ctx, now: n.env.Now(), phase: n.sup.Phase()}
	if n.def != nil {
		for i := range n.def.Inputs {
			in := &n.def.Inputs[i]
			p.inputs = append(p.inputs, input{in, loop.Read[resource.Value](lp, in.Address)})
		}
	}

	result := n.step(p)
	expiry := n.checkEnvironment(p)
	if result.WakeBy(expiry.WakeAt); result.Err == nil && expiry.Err != nil {
		result.Err, result.Passive = expiry.Err, true
	}
	turn := n.tendTurn(p)
	// A halted roll says why the task is down, and more.
	if result.WakeBy(turn.WakeAt); result.Err == nil || (result.Passive && turn.Err != nil) {
		result.Err, result.Passive = turn.Err, turn.Passive
	}
	if n.def == nil && n.record.Process == nil && (n.record.Leftover == nil || p.state.Ended) && result.Err == nil {
		return n.vanish(p)
	}
	if err := n.save(); err != nil {
		result.Err, result.Passive = err, false
	}
	result.Output = n.publish(p)
	// An engine that starts on nothing but a denied job exits, and leaves what it restored.
	letGo := p.jobDenied && n.spared && n.def != nil && n.def.Initial && p.phase == Running
	n.sup.report(n.address, !p.state.Ended && !p.state.Denied && !letGo, false)
	return result
}

func (n *node) load() error {
	if n.loaded {
		return nil
	}
	r, damage, err := loadRecord(n.env.Store, n.address)
	if err != nil {
		return err
	}
	if r.Process != nil {
		n.indexed = r.Process.ref
	}
	if damage != nil {
		n.emit(event.Event{Type: event.Warning, Reason: event.RecordDamaged, Form: "rebuilding the record of {label}: {error}", Err: damage})
		n.dirty = true
	}
	if r.Run != n.env.Run {
		r = record{Run: n.env.Run, Process: r.Process, Leftover: r.Leftover}
	}
	n.record, n.loaded = r, true
	if r.Process == nil && !r.Ended && n.def != nil && n.def.Initial && n.precededAdopted() {
		n.record.Started, n.record.Ended, n.dirty = true, true, true
	}
	n.migrate()
	return nil
}

// step does the one thing that the task needs next. What changes the process
// takes a pass of its own, so that others see each state on the way.
func (n *node) step(p *pass) loop.Result {
	if n.record.Process != nil || n.adopt() {
		if err := n.observe(p); err != nil {
			return loop.Result{Err: err}
		}
	}
	n.checkDenial(p)
	switch proc := n.record.Process; {
	case proc == nil:
		return n.whileDown(p)
	case proc.StartedAt.IsZero():
		return n.whileUnconfirmed(p)
	case proc.Stop != nil:
		return n.whileStopping(p)
	}
	return n.whileUp(p)
}

// observe brings the record in line with what the driver says of the process.
func (n *node) observe(p *pass) error {
	proc := n.record.Process
	var status driver.Status
	var err error
	look := func() { status, err = n.sup.look(p.ctx, n.address, proc) }
	if n.sup.known(proc.ID) {
		look()
	} else {
		p.Blocking(look)
	}
	p.now = n.env.Now()
	switch {
	case errors.Is(err, driver.ErrGone) && n.adopt():
		return n.observe(p)
	case errors.Is(err, driver.ErrGone):
		if !proc.StartedAt.IsZero() {
			n.lost(p)
		}
		return nil
	case err != nil:
		return fmt.Errorf("asking driver %s about the process: %w", proc.Driver, err)
	}

	if proc.StartedAt.IsZero() {
		n.confirm(p, status)
	}
	if n.seen != proc.ID {
		n.seen = proc.ID
		if status.Exit == nil {
			n.spared, n.found = n.spared || !n.ran, proc.ID
			n.emit(event.Event{Type: event.Restored, Form: "restored {label} (pid {pid})", PID: proc.PID})
			if n.def != nil {
				_ = n.sup.ProcessFiles.put(n.def, proc) // the store knows it, and the disk may be full
			}
		}
		n.ran = true
	}
	if status.Exit != nil {
		n.exited(p, exit{Code: status.Exit.Code, Signal: status.Exit.Signal, At: status.Exit.At})
	}
	return nil
}

// confirm records that the driver has the process.
func (n *node) confirm(p *pass, status driver.Status) {
	proc := n.record.Process
	proc.Handle, proc.PID, proc.StartedAt = status.Handle, status.PID, status.StartedAt
	if proc.StartedAt.IsZero() {
		proc.StartedAt = p.now
	}
	if proc.Spec == "" && n.def != nil {
		// Its record was damaged. Restarting on a guess would be the greater harm.
		proc.Spec, proc.BootID = n.def.digest(), n.sup.BootID
	}
	if n.record.Started {
		n.record.Restarts++
	}
	n.record.Started, n.record.Resume, n.dirty = true, nil, true
}

// vanish removes the last trace of a retired task.
func (n *node) vanish(p *pass) loop.Result {
	writes := []store.Write{{Key: RecordPrefix + string(n.address)}}
	if n.indexed.ID != "" {
		writes = append(writes, store.Write{Key: n.indexed.indexKey(n.address)})
	}
	if err := n.env.Store.Apply(writes...); err != nil {
		return loop.Result{Err: err}
	}
	n.publish(p)
	n.memory = memory{}
	n.sup.report(n.address, false, true)
	return loop.Result{Gone: true}
}

// publish returns the task's state, and wakes those whose marks it now holds or
// has let go of.
func (n *node) publish(p *pass) *resource.TaskState {
	s, r := &p.state, &n.record
	s.Started, s.Restarts = r.Started, r.Restarts
	if r.LastExit != nil {
		s.LastExit = r.LastExit.public()
	}
	if proc := r.Process; proc != nil {
		s.Spec = proc.Spec
		if !proc.StartedAt.IsZero() {
			s.ProcessID, s.PID, s.StartedAt, s.Stopping = proc.ID, proc.PID, proc.StartedAt, proc.Stop != nil
		}
	}
	s.Restored = r.Process != nil && r.Process.ID == n.found
	s.Spared = n.spared
	s.Ready = s.Ready && s.ProcessID != "" && !s.Stopping
	s.Holds, s.HoldsKnown = n.holdings(p)

	old := n.state
	if old != nil && reflect.DeepEqual(old, s) {
		return old
	}
	if old == nil {
		old = &resource.TaskState{}
	}
	if old.HoldsKnown != s.HoldsKnown || !slices.Equal(old.Holds, s.Holds) {
		var subjects []loop.Address
		for _, m := range slices.Concat(old.Holds, s.Holds) {
			if !slices.Contains(subjects, m.Subject) {
				subjects = append(subjects, m.Subject)
				p.Nudge(m.Subject)
			}
		}
	}
	state := *s
	n.state = &state
	return n.state
}

func (n *node) emit(e event.Event) {
	e.Address, e.Label = n.address, n.label
	n.env.Emit(e)
}

// tell emits an event, unless it is the one that was last told.
func (n *node) tell(e event.Event) {
	if n.told != e.Headline() {
		n.told = e.Headline()
		n.emit(e)
	}
}

func (n *node) driver(name string) Driver { return n.sup.Driver(name) }

// Restart has the task that a node stands for restarted in its next pass.
func Restart(of loop.Node) error {
	n, ok := of.(*node)
	if !ok || n.def == nil {
		return errors.New("it is not a task of a loaded job")
	}
	if n.sup.Phase() != Running {
		return errors.New("the engine is stopping")
	}
	n.restartByHand = true
	return nil
}

// Signal has the task that a node stands for sent a signal in its next pass.
func Signal(of loop.Node, signal string) error {
	n, ok := of.(*node)
	if !ok || n.def == nil {
		return errors.New("it is not a task of a loaded job")
	}
	if n.state == nil || n.state.ProcessID == "" || n.state.Stopping {
		return errors.New("it is not running")
	}
	n.signalByHand = append(n.signalByHand, signal)
	return nil
}
