package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
)

// commandPatience is how long a command waits for a node that is busy. It is then withdrawn.
const commandPatience = 10 * time.Second

var errStopping = errors.New("the engine is stopping")

func (r *runner) ending() bool { return r.over.Load() || r.graph.Tasks.Phase() != task.Running }

func (r *runner) handleCommands(mux *http.ServeMux) {
	control.Command.HandleStream(mux, func(ctx context.Context, c api.Command, send func(api.Outcome) error) error {
		return r.command(ctx, c, func(o api.Outcome) error { return send(r.redactor.Load().Outcome(o)) })
	})
	for verb, action := range control.Actions {
		action.Handle(mux, func(ctx context.Context, q control.ActionRequest) (string, error) {
			var done []string
			var refusals error
			err := r.command(ctx, api.Command{Verb: verb, Address: q.Address, Signal: q.Signal, Revoke: q.Revoke}, func(o api.Outcome) error {
				if o = r.redactor.Load().Outcome(o); o.Result == api.Refused {
					refusals = errors.Join(refusals, fmt.Errorf("%s: %s", o.Address, o.Detail))
				}
				done = append(done, o.Address)
				return nil
			})
			return strings.Join(done, ", "), errors.Join(err, refusals)
		})
	}
}

// command carries out a command, and then waits for whatever it has to.
func (r *runner) command(ctx context.Context, c api.Command, send func(api.Outcome) error) error {
	job := control.WholeJob(r.taskAddresses(), c.Address)
	if c.Verb != api.Rotate && c.Verb != api.Revoke && r.graph.Loop.Kind(loop.LaunchesAddress(job)) == loop.LaunchesKind {
		return r.commandLaunches(ctx, c, job, send)
	}
	return r.commandTasks(ctx, c, send)
}

func (r *runner) commandTasks(ctx context.Context, c api.Command, send func(api.Outcome) error) error {
	since := r.history.Last()
	outcomes, err := r.put(ctx, c)
	if err != nil {
		return r.redactor.Load().Err(err)
	}
	var taken []loop.Address
	for _, o := range outcomes {
		if o.Result != api.Refused {
			taken = append(taken, loop.Address(o.Address))
		}
		if c.Verb != api.Stop {
			err = errors.Join(err, send(o))
		}
	}
	switch {
	case err != nil:
		return err
	case c.Verb == api.Stop:
		return r.await(ctx, newWait(untilDown, taken), since, send)
	case c.Wait:
		return r.await(ctx, newWait(untilRunning, taken), since, send)
	}
	return nil
}

// put hands a command to the nodes that it is for, and returns their answers.
func (r *runner) put(ctx context.Context, c api.Command) ([]api.Outcome, error) {
	r.steering.RLock()
	defer r.steering.RUnlock()
	if r.over.Load() || (r.ending() && c.Verb != api.Signal && c.Verb != api.Rotate && c.Verb != api.Revoke) {
		return nil, errStopping
	}
	ctx, cancel := context.WithTimeout(ctx, commandPatience)
	defer cancel()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if c.Verb == api.Rotate {
		return r.rotate(ctx, c)
	}
	if c.Verb == api.Revoke {
		return r.revoke(ctx, c)
	}
	tasks, selector, err := control.Selected(r.taskAddresses(), c.Address)
	if err != nil {
		return nil, err
	}
	now := r.snapshot()
	switch c.Verb {
	case api.Signal:
		tasks = preferring(tasks, func(a loop.Address) bool { return now.state(a).ProcessID != "" })
		return r.ask(ctx, task.Request{Verb: task.Signal, Signal: c.Signal}, tasks), nil
	case api.Restart:
		return r.restart(ctx, now, tasks, selector), nil
	case api.Start:
		return r.start(ctx, now, tasks, selector)
	case api.Stop:
		outcomes := make([]api.Outcome, len(tasks))
		for i, a := range tasks {
			outcomes[i] = api.Outcome{Address: string(a), Result: api.Accepted}
		}
		return outcomes, r.stopByHand(tasks, selector)
	}
	return nil, fmt.Errorf("the running engine cannot %q; it may be an older release", c.Verb)
}

// preferring keeps the tasks that a command makes sense for. If there is none it keeps
// them all, so that each can say why not.
func preferring(tasks []loop.Address, keep func(loop.Address) bool) []loop.Address {
	if kept := slices.DeleteFunc(slices.Clone(tasks), func(a loop.Address) bool { return !keep(a) }); len(kept) > 0 {
		return kept
	}
	return tasks
}

func (r *runner) ask(ctx context.Context, q task.Request, tasks []loop.Address) []api.Outcome {
	outcomes := make([]api.Outcome, len(tasks))
	for i, answer := range r.graph.Tasks.Ask(ctx, q, tasks...) {
		outcomes[i] = outcomeOf(tasks[i], <-answer)
	}
	return outcomes
}

func outcomeOf(address loop.Address, refusal error) api.Outcome {
	if refusal != nil {
		return api.Outcome{Address: string(address), Result: api.Refused, Detail: refusal.Error()}
	}
	return api.Outcome{Address: string(address), Result: api.Accepted}
}

func (r *runner) restart(ctx context.Context, now snapshot, tasks []loop.Address, selector task.Selector) []api.Outcome {
	tasks = preferring(tasks, func(a loop.Address) bool {
		def, s := r.definition(a), now.state(a)
		if def == nil || s.Dismissed {
			return false
		}
		// What runs once around the main tasks is not run again for their restart.
		l := def.Task.Spec.Lifecycle
		return selector.Task != "" || l.Hook == jobspec.Main || l.Sidecar || (s.Failed && l.Hook != jobspec.Poststop)
	})
	// A sidecar that ended with its main tasks comes back with them, unasked.
	tasks = preferring(tasks, func(a loop.Address) bool {
		s := now.state(a)
		return !s.Ended || s.Failed || s.Completed
	})
	verb := task.Restart
	if tasks[0].Instance() != tasks[len(tasks)-1].Instance() {
		verb = task.Roll
	}
	return r.noteDelays(r.ask(ctx, task.Request{Verb: verb}, tasks))
}

// start undoes a stop by hand, and revives the tasks that have given up. One that has
// finished is run again only if it is named.
func (r *runner) start(ctx context.Context, now snapshot, tasks []loop.Address, selector task.Selector) (outcomes []api.Outcome, _ error) {
	if err := r.graph.Tasks.SetStopped(selector, false); err != nil {
		return nil, err
	}
	var ended []loop.Address
	var passes []<-chan error
	for _, a := range preferring(tasks, func(a loop.Address) bool { return !now.state(a).Leaving }) {
		o := api.Outcome{Address: string(a), Result: api.Unneeded}
		switch s := now.state(a); {
		case s.Leaving || (s.Failed && !s.Dismissed) || (s.Completed && selector.Task != ""):
			ended = append(ended, a)
			continue
		case selector.Task == "" && r.isPoststop(a):
			continue
		case s.Dismissed:
			o.Result = api.Accepted
			passes = append(passes, r.graph.Loop.Do(ctx, a, loop.Call{Before: func(loop.Node) error { return nil }}))
		case s.ProcessID != "":
			o.Detail = "it is running"
		case s.Ended:
			o.Detail = "it has finished"
		default:
			o.Result = api.Accepted
		}
		outcomes = append(outcomes, o)
	}
	outcomes = append(outcomes, r.ask(ctx, task.Request{Verb: task.Start}, ended)...)
	for _, pass := range passes {
		select {
		case <-pass: // only so that a status which follows shows the start
		case <-ctx.Done():
		}
	}
	return r.noteDelays(outcomes), nil
}

func (r *runner) isPoststop(a loop.Address) bool {
	def := r.definition(a)
	return def != nil && def.Task.Spec.Lifecycle.Hook == jobspec.Poststop
}

// noteDelays marks the starts and restarts that were accepted, and have to wait for something.
func (r *runner) noteDelays(outcomes []api.Outcome) []api.Outcome {
	now := r.snapshot()
	for i, o := range outcomes {
		a := loop.Address(o.Address)
		if s := now.state(a); o.Result == api.Accepted && !s.Ended && (s.ProcessID == "" || len(s.Owed) > 0) && !s.Stopping {
			if why := obstacle(now[a]); why != "" {
				outcomes[i].Result, outcomes[i].Detail = api.PutOff, why
			}
		}
	}
	return outcomes
}

// obstacle says what a node is held up by, if anything.
func obstacle(v loop.View) string {
	switch {
	case len(v.Waiting) > 0 && (v.Err == nil || v.Passive):
		return "it waits for " + strings.Join(v.Waiting, ", ")
	case v.Err != nil:
		return v.Err.Error()
	}
	return ""
}
