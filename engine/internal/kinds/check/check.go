// Package check is the check blocks: a node for each, which probes its task's
// process and says whether that is healthy. What follows from that is the task's
// to decide.
package check

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/hashicorp/hcl/v2"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/task"
)

const kind = "check"

// New returns the nodes of a task's checks. Each outputs a [resource.Health] once
// it has a verdict on the present process, and nothing until then.
func New(sup *task.Supervisor, prober Prober, def *task.Definition) []loop.Spec {
	var specs []loop.Spec
	t, names := def.Task, resource.Names{}
	for _, service := range t.Spec.Services {
		for _, spec := range service.Checks {
			spec.Range = hcl.Range{} // moving a block is no change to it
			name := names.Unique(spec.Name)
			n := &node{sup: sup, prober: prober, def: def, address: t.Child(kind, name), name: name, target: Target{Check: spec}}
			n.target.Host, n.target.PortNumber = t.Endpoint(service.Address, spec.Port)
			if service.Address == "" {
				n.target.Inside = t.Behind(n.target.PortNumber)
			}
			specs = append(specs, loop.Spec{Address: n.address, Kind: kind, Node: n})
		}
	}
	return specs
}

type node struct {
	sup     *task.Supervisor
	prober  Prober
	def     *task.Definition
	address loop.Address
	name    string
	target  Target

	process string // the one that tally is about
	tally   tally
	output  *resource.Health
}

// Inherit implements [loop.Heir]. A verdict stands until an edited check has its own.
func (n *node) Inherit(previous loop.Node) {
	if old, ok := previous.(*node); ok {
		n.process, n.tally, n.output = old.process, old.tally, old.output
		if !reflect.DeepEqual(old.target, n.target) {
			n.tally = tally{verdict: old.tally.verdict, cause: old.tally.cause, warning: old.tally.warning}
		}
	}
}

func (n *node) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	env := n.sup.Env
	state := loop.Observe[resource.TaskState](p, n.def.Task.Address).Value
	if state == nil || state.ProcessID == "" || state.Down {
		n.process, n.output = "", nil
		return loop.Result{Withdraw: true, Waiting: []string{string(n.def.Task.Address)}}
	}
	if state.ProcessID != n.process {
		n.process, n.tally = state.ProcessID, tally{}
	}
	if state.Stopping {
		return n.result(time.Time{})
	}
	if !n.tally.final && resource.Elapsed(env.Now(), n.tally.probedAt, n.tally.pause) {
		n.count(n.probe(ctx, p, state), state)
	}
	return n.result(n.tally.nextProbe())
}

func (n *node) probe(ctx context.Context, p *loop.Pass, state *resource.TaskState) (o Outcome) {
	probe := Probe{Target: n.target, Process: n.process, Driver: n.sup.Driver(n.def.Task.Spec.Driver), Roots: n.roots(p)}
	probe.PID = state.PID
	p.Blocking(func() { o = n.prober.Probe(ctx, probe) })
	// An edit may have written the check for the process that is to replace this one.
	if ctx.Err() != nil || (o.Failure != "" && !n.tally.passed && n.def.Outdates(state)) {
		o.Inconclusive = true
	}
	return o
}

// count adds an outcome to the tally, and tells of a new verdict.
func (n *node) count(o Outcome, state *resource.TaskState) {
	env, t, before := n.sup.Env, n.def.Task, n.tally
	n.tally.add(o, n.target.Check, env.Now(), state.StartedAt)
	label := t.Label + "/" + kind + "." + n.name
	switch {
	case n.tally.verdict == before.verdict:
	case n.tally.verdict == failing:
		where := t.KeepOutput(env.Files, kind, o.Output)
		env.Emit(event.Event{Address: n.address, Type: event.Failed, Reason: event.CheckFailed, Form: "{label} is failing: {detail}", Label: label, Detail: n.tally.cause + where})
	case before.verdict == failing:
		env.Emit(event.Event{Address: n.address, Type: event.Recovered, Reason: event.ChecksPassed, Form: "{label} passes again", Label: label})
	}
}

// roots returns the CAs of the task's own certificates, for a check with TLS to trust.
func (n *node) roots(p *loop.Pass) (pem string) {
	if !n.target.UsesTLS() {
		return ""
	}
	for _, c := range n.def.Task.Spec.Certificates {
		if v := loop.Observe[resource.Value](p, n.def.Task.Child("certificate", c.Name)).Value; v != nil && v.Answer.Certificate != nil {
			pem += v.Answer.Certificate.CA
		}
	}
	return pem
}

func (n *node) result(next time.Time) loop.Result {
	result := loop.Result{WakeAt: next}
	if n.tally.verdict == undecided {
		what := "its first pass"
		if n.tally.cause != "" {
			what += " (" + n.tally.cause + ")"
		}
		n.output, result.Withdraw, result.Waiting = nil, true, []string{what}
		return result
	}
	health := resource.Health{ProcessID: n.process, Passing: n.tally.verdict == passing, Warning: n.tally.verdict == failing && n.tally.warning}
	if n.tally.exhausted(n.target.Check) {
		health.Restart = fmt.Sprintf("check %q reached its check_restart limit of %d: %s", n.name, n.target.RestartLimit, n.tally.cause)
	}
	if n.output == nil || *n.output != health {
		n.output = &health
	}
	if result.Output = n.output; !health.Passing {
		result.Err, result.Passive = event.CheckFailed.Because(n.tally.cause).Err(), true
	}
	return result
}
