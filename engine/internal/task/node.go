package task

import (
	"context"
	"reflect"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// node runs a task's machine in the loop.
type node struct {
	sup     *Supervisor
	env     *resource.Env
	address loop.Address
	label   string

	// def is nil for a task that has left the job.
	def *Definition

	machine
	loaded    bool
	indexed   ref // the process whose index key is stored
	published *resource.TaskState
	incoming  []request // for the next pass
}

// New returns the node of a task.
func New(sup *Supervisor, def *Definition) loop.Spec {
	n := &node{sup: sup, env: sup.Env, address: def.Task.Address, label: def.Task.Label, def: def}
	def.Task.Rolls = def.rolls(sup.Env.ManyHosts)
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
		n.machine = old.reloaded(n.def != nil && old.def != nil && n.def.digest() != old.def.digest())
		n.loaded, n.indexed, n.published = old.loaded, old.indexed, old.published
	}
}

func (n *node) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	requests := n.incoming
	n.incoming, n.pass.requests = nil, nil
	if err := n.load(); err != nil {
		return loop.Result{Err: err}
	}
	scripts, done := n.sup.scriptsOf(ctx, n.def)
	defer done()
	f := n.gather(p)
	f.requests = requests
	for last := (outcome{}); ; {
		switch next := n.advance(f, last).(type) {
		case rest:
			return n.rest(p, f)
		case vanish:
			return n.vanish(p)
		case inspect, launch:
			last = n.perform(ctx, p, f, next)
			f.now = last.ended
		case script:
			last = n.perform(scripts, p, f, next)
		default:
			last = n.perform(ctx, p, f, next)
		}
	}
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
		r = record{Run: n.env.Run, Process: r.Process, Service: r.Service, Leftover: r.Leftover, Dismissed: r.Dismissed}
	}
	n.record, n.unrecorded, n.loaded = r, n.sup.takeUnrecorded(n.address), true
	if r.Process == nil && !r.Ended && n.def != nil && n.def.Initial && n.precededAdopted() {
		n.record.Started, n.record.Ended, n.dirty = true, true, true
	}
	if r.Ended && n.def != nil && n.def.isHook() && !n.def.isPoststop() && n.instanceWasLost() {
		n.record, n.dirty = record{Run: r.Run, Leftover: r.Leftover, Dismissed: r.Dismissed}, true
	}
	n.migrate()
	return nil
}

func (n *node) gather(p *loop.Pass) facts {
	f := facts{
		now: n.env.Now(), def: n.def, label: n.label, phase: n.sup.Phase(), bootID: n.sup.BootID,
		pacing: n.env.Pacing, chance: n.env.Random, graph: loopGraph{p, n},
		stopped: n.sup.stopRules(), unseen: p.Unseen(),
	}
	if n.def != nil {
		f.otherDenied = n.sup.otherDenied(n.address, n.address.Parts().Scope())
		for i := range n.def.Inputs {
			in := &n.def.Inputs[i]
			current := loop.Read[resource.Value](p, in.Address)
			f.inputs = append(f.inputs, input{Input: in, current: current, ports: confirmationOf(p, in, current.Value)})
		}
		f.now = n.env.Now() // by which each of those was on disk
	}
	return f
}

// advance takes one step, and tells the world of what it decided.
func (n *node) advance(f facts, last outcome) command {
	before := n.machine
	m, next, events := step(before, f, last)
	n.machine = m
	for _, e := range events {
		n.emit(e)
	}
	proc := m.record.Process
	if old := before.record.Process; old != nil && (proc == nil || proc.ID != old.ID) {
		n.sup.forget(old.ID)
	}
	n.sup.ports.set(n.address, before.record.Process, proc)
	if m.found != before.found && proc != nil && n.def != nil {
		_ = n.sup.ProcessFiles.put(n.def, proc) // the store knows it, and the disk may be full
	}
	return next
}

func (n *node) rest(p *loop.Pass, f facts) loop.Result {
	result := n.pass.result
	if err := n.save(); err != nil {
		result.Err, result.Passive = err, false
		if n.published != nil {
			n.pass.status.Orders = n.published.Orders // an order must not be ahead of the record
		}
	}
	wasEnded := n.published != nil && n.published.Ended
	status := n.publish(p)
	result.Output = status
	n.sup.setDenial(n.address, n.denied)
	// An engine that starts on nothing but a denied job exits, and leaves what it restored.
	letGo := f.otherDenied && n.spared && n.def.Initial && f.phase == Running
	// One that was stopped by hand keeps the engine there to start it again.
	awaited := status.Dismissed && !status.Leaving && f.phase == Running
	awaited = awaited || (status.Standby && !n.def.isHook())
	closed := n.sup.report(n.address, (!status.Ended || awaited) && !status.Denied && !letGo, false)
	// A reload or a stop by hand opens every task again, so one may close more than once.
	if status.Ended && (closed || !wasEnded) && !awaited && !status.Dismissed {
		result.Published = func() { n.sup.interruptFollowers(n.address) }
	}
	return result
}

func (n *node) vanish(p *loop.Pass) loop.Result {
	// An engine that is stopping does not wait for a driver. The record has the next one clear up.
	if n.record.Leftover == nil {
		writes := []store.Write{{Key: RecordPrefix + string(n.address)}}
		if n.indexed.ID != "" {
			writes = append(writes, store.Write{Key: n.indexed.indexKey(n.address)})
		}
		if err := n.env.Store.Apply(writes...); err != nil {
			return loop.Result{Err: err}
		}
	}
	n.publish(p)
	n.machine, n.loaded, n.indexed, n.published = machine{}, false, ref{}, nil
	n.sup.setDenial(n.address, nil)
	n.sup.report(n.address, false, true)
	return loop.Result{Gone: true}
}

// publish returns the task's status, and wakes those whose marks it now holds or
// has let go of.
func (n *node) publish(p *loop.Pass) *resource.TaskState {
	s, old := n.pass.status, n.published
	if old != nil && reflect.DeepEqual(*old, s) {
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
	n.published = &s
	return n.published
}

func (n *node) emit(e event.Event) {
	e.Address, e.Label = n.address, n.label
	n.env.Emit(e)
}

// loopGraph is the [graph] of a pass.
type loopGraph struct {
	*loop.Pass
	of *node
}

func (g loopGraph) peer(address loop.Address) (state resource.TaskState) {
	// In this order, so that the answer to a request cannot fall between the two.
	asked := g.of.sup.restartAsked(address, g.of.address)
	in := loop.Observe[resource.TaskState](g.Pass, address)
	if state.Unknown = in.Defined && !in.Passed; in.Value != nil {
		state = *in.Value
	}
	state.RestartDue = state.RestartDue || (asked && state.ProcessID != "")
	return state
}

func (g loopGraph) busy(address loop.Address) bool { return g.Busy(address) }

func (g loopGraph) portHolders(port int) []loop.Address { return g.of.sup.ports.holders(port) }

func (g loopGraph) health(address loop.Address) *resource.Health {
	return loop.Observe[resource.Health](g.Pass, address).Value
}

func (g loopGraph) value(address loop.Address) loop.Input[resource.Value] {
	return loop.Observe[resource.Value](g.Pass, address)
}

func (g loopGraph) settled() bool { return g.Settled() }

func (g loopGraph) settledAt(address loop.Address) bool { return g.SettledAt(address) }
