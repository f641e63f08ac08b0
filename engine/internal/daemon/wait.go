package daemon

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
)

// A wait looks at its tasks often at first, as most commands take effect at once.
const (
	firstLook = 5 * time.Millisecond
	lookEvery = 100 * time.Millisecond
)

// goal is what a command waits for its tasks to reach.
type goal int

const (
	untilDown    goal = iota
	untilRunning      // healthy, or at a good end
	untilApplied      // the same, or else removed or stopped by hand
	untilRolled       // the same, but only of the tasks that are in the middle of a restart
)

// wait follows tasks until each has reached a goal, or one cannot. It only reads: to
// give it up changes nothing.
type wait struct {
	goal  goal
	tasks map[loop.Address]*awaited

	// stalled is how long no task has moved on. Like the tasks' own deadlines, it leaves
	// out time in which the engine was paused.
	stalled time.Duration
}

// awaited is what a wait knows of one task.
type awaited struct {
	edited []loop.Address // those of its inputs that the command changed

	// touched is set once it was started, signalled or scripted. A failure before that is
	// one of the old version, which the command may be there to mend.
	touched  bool
	failures []event.Record
	exited   bool // during the wait

	// untried is set for a reload until the task has had the change, at triedAt. A task that
	// keeps crashing starts on the old version until then.
	untried bool
	triedAt time.Time

	process    string // the one that has been healthy for healthyFor
	healthyFor time.Duration
	done       bool
}

// failure returns the first failure that is the command's.
func (t *awaited) failure() string {
	i := slices.IndexFunc(t.failures, func(e event.Record) bool { return !e.Time.Before(t.triedAt) })
	if i < 0 || t.untried {
		return ""
	}
	return t.failures[i].Message
}

func (t *awaited) failsOnOldVersion() bool { return t.untried && len(t.failures) > 0 }

func newWait(g goal, tasks []loop.Address) *wait {
	w := &wait{goal: g, tasks: map[loop.Address]*awaited{}}
	for _, a := range tasks {
		w.tasks[a] = &awaited{}
	}
	return w
}

// awaitReload waits for what a reload has changed. If that is nothing, an earlier one may
// have made the same edit, and must not pass for a success while its roll is halted.
func awaitReload(changes []api.Change, all []loop.Address) *wait {
	if len(changes) == 0 {
		return newWait(untilRolled, all)
	}
	w := newWait(untilApplied, nil)
	for _, c := range changes {
		address := loop.Address(c.Address)
		if owner := address.Task(); owner != "" {
			if w.tasks[owner] == nil {
				w.tasks[owner] = &awaited{untried: true}
			}
			if address != owner && c.Reason != string(event.LeftJob) {
				w.tasks[owner].edited = append(w.tasks[owner].edited, address)
			}
		}
	}
	return w
}

// await sends the outcome of each task as it is reached. Since is the last event before the command.
func (r *runner) await(ctx context.Context, w *wait, since int64, send func(api.Outcome) error) error {
	for pause := firstLook; ; pause = min(2*pause, lookEvery) {
		var finished bool
		select {
		case <-r.finished:
			finished = true
		case <-ctx.Done():
			return errStopping // or else the caller has gone, and reads nothing
		case <-time.After(pause):
		}
		if w.goal != untilDown && r.graph.Tasks.Phase() != task.Running {
			return errStopping
		}
		m := moment{settled: r.graph.Loop.Settled(slices.Collect(maps.Keys(w.tasks))), finished: finished, elapsed: pause, now: r.env.Now()}
		m.views, m.definitions = r.snapshot(), r.definitions()
		if m.events, _ = r.history.After(since); len(m.events) > 0 {
			since = m.events[len(m.events)-1].ID
		}
		outcomes, over := w.look(m)
		for _, o := range outcomes {
			if err := send(o); err != nil {
				return err
			}
		}
		if over {
			return nil
		} else if finished {
			return errStopping
		}
	}
}

// moment is all that a wait is told at one look.
type moment struct {
	now         time.Time
	elapsed     time.Duration // since the last look
	events      []event.Entry // since the last look
	views       snapshot
	definitions map[loop.Address]*task.Definition
	settled     map[loop.Address]bool
	finished    bool // the engine has stopped its loop
}

// verdict is how one task stands. It has no Result while the wait goes on.
type verdict struct {
	api.Outcome

	// moving says that it is at something with a time limit of its own, or with none by design.
	moving bool
}

func reached(result api.Result) verdict { return verdict{Outcome: api.Outcome{Result: result}} }

func failed(why string) verdict {
	return verdict{Outcome: api.Outcome{Result: api.Unhealthy, Detail: why}}
}

// look returns the outcomes that are new, and whether the wait is over.
func (w *wait) look(m moment) (outcomes []api.Outcome, over bool) {
	w.noteEvents(m)
	w.stalled += m.elapsed
	var waiting []loop.Address
	var limit time.Duration
	for _, a := range slices.SortedFunc(maps.Keys(w.tasks), loop.CompareAddresses) {
		t := w.tasks[a]
		if t.untried && (m.settled[a] || m.finished) { // before that, its state may be of an earlier reload
			try := m.views.state(a).Try
			t.untried, t.triedAt = !try.Had(t.edited), try.At
		}
		if t.done && t.failure() == "" {
			continue
		}
		v := w.judge(a, t, m)
		if v.Address = string(a); v.Result != "" || v.moving {
			w.stalled = 0
		}
		switch v.Result {
		case "":
			if waiting = append(waiting, a); m.definitions[a] != nil {
				limit = max(limit, m.definitions[a].Task.Group.Update.HealthyDeadline)
			}
		case api.Unneeded:
			delete(w.tasks, a)
		case api.Unhealthy:
			return append(outcomes, v.Outcome), true
		default:
			t.done, outcomes = true, append(outcomes, v.Outcome)
		}
	}
	if limit == 0 || w.stalled < limit {
		return outcomes, len(waiting) == 0
	}
	// One that only waits in line is not the cause.
	cause := preferring(waiting, func(a loop.Address) bool { return !m.views.state(a).RestartDue })[0]
	why := fmt.Sprintf("it was not healthy within %s", limit)
	for _, a := range append(w.tasks[cause].edited, cause) {
		if what := obstacle(m.views[a]); what != "" {
			why += fmt.Sprintf("; %s: %s", a.Below(cause), what)
		}
	}
	return append(outcomes, api.Outcome{Address: string(cause), Result: api.Unhealthy, Detail: why}), true
}

// noteEvents finds the failures that may be over by the next look. A task that runs once is
// left its further attempts, if those come to an end.
func (w *wait) noteEvents(m moment) {
	for _, e := range m.events {
		t, def := w.tasks[e.Address], m.definitions[e.Address]
		if t == nil || def == nil || w.goal == untilDown || def.Leaving != task.NotDismissed {
			continue
		}
		t.exited = t.exited || e.Type == event.Exited
		if task.OneShot(def.Task.Job, def.Task.Spec) && (def.MayGiveUp() || e.Reason == event.Completed) {
			continue
		}
		switch e.Type {
		case event.Started, event.Restarted, event.Signalled, event.Scripted, event.ServiceReloaded:
			t.touched = true
		case event.Exited, event.Failed:
			if (t.touched || e.Reason == event.StartRefused) && !m.views.state(e.Address).Dismissed {
				t.failures = append(t.failures, e.Record)
			}
		default:
		}
	}
}

func (w *wait) judge(a loop.Address, t *awaited, m moment) verdict {
	v, exists := m.views[a]
	s, def := m.views.state(a), m.definitions[a]
	switch {
	case !exists && a.Parts().Launch != "" && (w.goal == untilDown || w.goal == untilRunning):
		return judgeLaunch(a, w.goal, m.views)
	case (!exists || s.Leaving) && def != nil && def.Leaving == task.NotDismissed && !m.finished:
		return verdict{} // it is back in its job and has yet to learn so, or is about to be forgotten
	case !exists && w.goal == untilRunning, s.Leaving && w.goal == untilRunning:
		return failed("it was removed from its job")
	case !exists && w.goal == untilRolled, s.Leaving && w.goal == untilRolled:
		return reached(api.Unneeded)
	case !exists, s.Leaving && s.Ended:
		return reached(api.Removed)
	case w.goal == untilDown:
		return judgeStop(v, s)
	case !m.settled[a] && !m.finished:
		return verdict{moving: s.Stopping || s.Leaving || (s.ProcessID != "" && len(s.Owed) > 0 && !s.RestartBlocked)}
	case t.failure() != "": // only now do its status and events show all that came of that
		return failed(t.failure())
	}
	halted := v.Err != nil && event.ReasonOf(v.Err) == event.RollHalted
	if w.goal == untilRolled && !t.touched {
		if !halted && !s.RestartDue && !s.Restarting {
			return reached(api.Unneeded)
		}
		t.touched = true
	}
	switch {
	case v.Err != nil && !v.Passive:
		return failed(v.Err.Error())
	case s.Leaving || def == nil || s.Stopping:
		return verdict{moving: true}
	case s.Dismissed && w.goal == untilRunning:
		return failed("it was stopped by hand")
	case s.Dismissed:
		return reached(api.Down)
	case s.Failed:
		return gaveUp(v, s, def)
	case halted && w.goal == untilRolled && len(s.Owed) == 0 && m.now.Sub(s.StartedAt) > def.Task.Group.Update.HealthyDeadline:
		return failed(v.Err.Error())
	}
	return w.judgeProgress(a, t, m)
}

func judgeStop(v loop.View, s resource.TaskState) verdict {
	switch {
	case !s.Dismissed && !s.Leaving:
	case s.Ended:
		return verdict{Outcome: api.Outcome{Result: api.Down, Detail: obstacle(v)}}
	case v.Err != nil && !v.Passive:
		return verdict{Outcome: api.Outcome{Result: api.PutOff, Detail: v.Err.Error()}}
	}
	return verdict{moving: true}
}

func gaveUp(v loop.View, s resource.TaskState, def *task.Definition) verdict {
	out := failed(obstacle(v))
	reason := event.ReasonOf(v.Err)
	if exit := s.LastExit; exit != nil && def.Task.Job.Type == jobspec.Batch && (reason == event.Crashed || reason == event.OutOfMemory) {
		out.ExitStatus = shellStatus(exit.Code, exit.Signal)
	}
	return out
}

// judgeProgress is for a task that has not failed, and is meant to run.
func (w *wait) judgeProgress(a loop.Address, t *awaited, m moment) verdict {
	v, s, spec := m.views[a], m.views.state(a), m.definitions[a].Task
	for _, input := range t.edited {
		if in := m.views[input]; in.Err != nil {
			return failed(input.Below(a) + ": " + in.Err.Error())
		} else if len(in.Waiting) > 0 && !s.Ended {
			return verdict{}
		}
	}
	oneShot := task.OneShot(spec.Job, spec.Spec)
	switch {
	case s.Completed && !t.exited:
		return verdict{Outcome: api.Outcome{Result: api.Completed, Detail: "it had finished before, and did not run again"}}
	case s.Ended:
		return reached(api.Completed)
	case s.Behind && spec.Spec.Lifecycle.Hook == jobspec.Poststop:
		return reached(api.Unneeded)
	case s.RestartDue, s.ProcessID == "" && t.failsOnOldVersion():
		if why := w.haltedBeside(a, m); why != nil {
			return failed(why.Error())
		}
		return verdict{}
	case s.ProcessID == "" && v.Err != nil && event.ReasonOf(v.Err) == event.InputMissing:
		return failed(v.Err.Error())
	case s.ProcessID == "":
		return verdict{moving: len(v.Waiting) == 0} // it is in its back-off
	case len(s.Owed) > 0:
		return verdict{moving: !s.RestartBlocked}
	case oneShot:
		return verdict{moving: true}
	case slices.ContainsFunc(t.edited, m.views.isHeldBack):
		return verdict{}
	}
	// The error of a crash loop or a halted roll stands until the new process has proved itself.
	if healthy := s.Ready || spec.Group.Update.IgnoreChecks; !healthy || t.process != s.ProcessID {
		t.process, t.healthyFor = s.ProcessID, 0
		return verdict{moving: healthy && !t.failsOnOldVersion()}
	}
	if t.healthyFor += m.elapsed; t.healthyFor < spec.Group.Update.MinHealthyTime || v.Err != nil {
		return verdict{moving: v.Err == nil && !t.failsOnOldVersion()}
	}
	return reached(api.Healthy)
}

// isHeldBack reports whether an input has a new output that its task has yet to take.
func (s snapshot) isHeldBack(input loop.Address) bool {
	v, ok := s[input].Output.(*resource.Value)
	return ok && v.Upcoming != nil
}

// haltedBeside returns the error of an instance that holds up a task's turn, and that the
// command does nothing to mend.
func (w *wait) haltedBeside(a loop.Address, m moment) error {
	for other, v := range m.views {
		if v.Err != nil && event.ReasonOf(v.Err) == event.RollHalted && w.tasks[other] == nil && other.Group() == a.Group() {
			return v.Err
		}
	}
	return nil
}
