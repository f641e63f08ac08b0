package task

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
)

// errScript marks a script that ran and failed, as against one that could not be asked for.
var errScript = event.ScriptFailed.Wrap(errors.New("change script"))

// refusal is a start that can only fail again as things stand.
type refusal struct{ error }

// perform carries out a command.
func (n *node) perform(ctx context.Context, p *loop.Pass, f facts, c command) outcome {
	o, proc := outcome{of: c, began: n.env.Now()}, n.record.Process
	switch c := c.(type) {
	case inspect:
		look := func() { o.status, o.err = n.sup.look(ctx, n.address, proc) }
		if n.sup.known(proc.ID) && !proc.External {
			look()
		} else {
			p.Blocking(look)
		}
	case forget:
		// Its exit must be safe in the store first, unless the engine is on its way out.
		if o.err = n.save(); o.err == nil || f.phase != Running {
			p.Blocking(func() { o.err = n.sup.Driver(c.of.Driver).Forget(ctx, c.of.ID) })
		}
		if o.err == nil {
			o.err = n.sup.ProcessFiles.remove(c.of.ID)
		}
	case storeStart:
		o.err = n.save()
	case launch:
		o.status, o.err = n.launch(ctx, p, present(f.inputs), &o.began)
	case storeStop:
		o.err = n.storeDecision(c.restarts)
	case storeRequest:
		o.err = n.storeDecision(c.restarts)
	case terminate:
		p.Blocking(func() { o.err = n.terminate(ctx, c) })
	case signal:
		p.Blocking(func() { o.err = n.sup.Driver(proc.Driver).Signal(ctx, proc.ID, c.name) })
		if o.done = o.err == nil; n.gone(o.err) {
			o.err = nil
		} else if o.err != nil {
			o.err = fmt.Errorf("sending %s: %w", c.name, o.err)
		}
	case script:
		o.done, o.err = n.script(ctx, p, c.Command)
	case reloadService:
		o.done, o.err = n.control(ctx, p, "reloading", driver.Controller.Reload)
	case restartService:
		o.done, o.err = n.control(ctx, p, "restarting", driver.Controller.Restart)
	case takeTurn:
		p.Blocking(func() { o.done = n.sup.Turns.Take(ctx, c.claim) })
	case releaseTurn:
		p.Blocking(func() { o.err = n.sup.Turns.Release(ctx, c.claim) })
	case leaveQueue:
		n.env.Shared.Watch(n.address)
	}
	o.ended, o.unseen = n.env.Now(), p.Unseen()-f.unseen
	return o
}

// launch sets asked to when it turned to the driver.
func (n *node) launch(ctx context.Context, p *loop.Pass, inputs []input, asked *time.Time) (status driver.Status, err error) {
	proc := n.record.Process
	request, err := n.def.request(proc.ID, inputs)
	if err != nil {
		return status, refusal{err}
	}
	if err := errors.Join(n.save(), n.sup.ProcessFiles.put(n.def, proc)); err != nil {
		return status, err
	}
	*asked = n.env.Now()
	by := n.sup.Driver(proc.Driver)
	p.Briefly(func() {
		if err = n.admit(ctx, by, &request, inputs); err == nil {
			defer n.env.PortGate.Start(ctx)()
			status, err = n.sup.cache(n.address, proc.ref, true, func() (driver.Status, error) { return by.Start(ctx, request) })
		}
	})
	switch {
	case errors.Is(err, driver.ErrFatal), errors.Is(err, driver.ErrUnsupported):
		err = refusal{redact(err, inputs, request.Config, n.def.Config)}
	case err != nil:
		err = fmt.Errorf("starting: %w", redact(err, inputs, request.Config, n.def.Config))
	}
	return status, err
}

// admit gives the task's files to the process that a request will start.
func (n *node) admit(ctx context.Context, by Driver, request *driver.Task, inputs []input) error {
	t := n.def.Task
	next := taskdir.Process{Owner: t.Owner}
	if resolver, ok := by.(driver.UserResolver); ok && n.def.Container {
		// A request promises that the task's folders exist.
		if err := t.Prepare(n.env.Files); err != nil {
			return err
		}
		request.SecretsDir = n.env.Files.Secrets(t.Dir)
		user, err := resolver.ResolveUser(ctx, *request)
		if err != nil && !errors.Is(err, driver.ErrUnsupported) {
			return err
		}
		next.Resolved, next.User = err == nil, taskdir.Owner{UID: user.UID, GID: user.GID}
	}
	user := next.Owner
	if next.Resolved {
		user = next.User
	}
	if err := n.def.makeVolumes(n.env.Files, user); err != nil {
		return err
	}
	files := make([]taskdir.Files, len(inputs))
	for i, in := range inputs {
		files[i] = in.current.Value.Files
	}
	dir, err := n.dirFor(ctx, by)
	if err == nil {
		err = n.env.Files.Admit(dir, next, files)
	}
	if request.SecretsDir = ""; dir.SecretsRoot != "" {
		request.SecretsDir = n.env.Files.Secrets(dir)
	}
	return err
}

// storeDecision stores the record. Ahead of a restart it tries a write first: the store has
// free pages of its own, so it may take the decision on a disk that will not take the
// driver's record.
func (n *node) storeDecision(restarts bool) error {
	if restarts {
		t := n.def.Task
		_, remove, err := n.env.Files.Stage(t.Dir, t.Secret("tmp/room", make([]byte, 16<<10)))
		if err != nil {
			return fmt.Errorf("not restarted, as it might not start again: %w", err)
		}
		remove()
	}
	n.dirty = true
	return n.save()
}

// terminate stops the process, and kills it at once if the engine comes to that meanwhile.
func (n *node) terminate(ctx context.Context, c terminate) (err error) {
	proc := n.record.Process
	defer n.sup.invalidate(proc.Driver, proc.ID)
	orderly, done := n.sup.during(ctx, n.address, Killing)
	defer done()
	if orderly.Err() == nil {
		err = n.sup.Driver(proc.Driver).Stop(orderly, proc.ID, c.signal, c.timeout)
	}
	if orderly.Err() != nil && ctx.Err() == nil {
		err = n.sup.Driver(proc.Driver).Stop(ctx, proc.ID, "SIGKILL", 0)
	}
	return err
}

func (n *node) script(ctx context.Context, p *loop.Pass, c jobspec.Command) (ran bool, err error) {
	proc := n.record.Process
	wanted, done := n.sup.during(ctx, n.address, Stopping)
	defer done()
	// A reload or a restart may have come before the pass could be interrupted.
	if wanted.Err() != nil || p.Overtaken() {
		return false, nil
	}
	var result driver.ScriptResult
	p.Blocking(func() {
		result, err = n.sup.Driver(proc.Driver).Script(wanted, proc.ID, append([]string{c.Command}, c.Args...), c.Timeout)
	})
	switch {
	case n.gone(err), wanted.Err() != nil:
		return false, nil
	case result.TimedOut:
		return false, fmt.Errorf("%w %s took more than %s", errScript, c.Command, c.Timeout)
	case errors.Is(err, driver.ErrFatal):
		return false, fmt.Errorf("%w %s: %w", errScript, c.Command, err)
	case err != nil:
		return false, fmt.Errorf("running %s: %w", c.Command, err)
	case result.Code != 0:
		where := n.def.Task.KeepOutput(n.env.Files, "change_script", result.Output)
		return false, fmt.Errorf("%w %s exited with status %d%s", errScript, c.Command, result.Code, where)
	}
	return true, nil
}

// gone reports whether a call found no process. That is no failure: the driver
// tells of the exit, and the next process starts with the current inputs.
func (n *node) gone(err error) bool {
	if !errors.Is(err, driver.ErrGone) {
		return false
	}
	n.sup.invalidate(n.record.Process.Driver, n.record.Process.ID)
	return true
}
