package task

import (
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

// A task's templates keep a change off the disk until the task takes it: in its turn, and
// after the tasks with rerun that it follows. So a process that crashes before then starts
// again on the files that it had. See [resource.Handover].

// rolls reports whether the task's restarts wait for a turn that another instance may have,
// or are judged in one.
func (d *Definition) rolls(manyHosts bool) bool {
	g := d.Task.Group
	return d.longLived() && (g.Update.AutoRevert || (g.Update.MaxParallel > 0 && (manyHosts || g.Count > g.Update.MaxParallel)))
}

func (in input) upcoming() *resource.Upcoming {
	if in.current.Value == nil {
		return nil
	}
	return in.current.Value.Upcoming
}

// upcomingWhere lists the inputs that offer a new output, and whose change_mode is restart or is not.
func (d *decision) upcomingWhere(restart bool) (found []input) {
	for _, in := range d.inputs {
		if in.upcoming() != nil && (in.Change.Mode == jobspec.ModeRestart) == restart {
			found = append(found, in)
		}
	}
	return found
}

// upcomingForRestart lists the new outputs that call for a restart, unless they were tried.
func (d *decision) upcomingForRestart() []input {
	if d.rejected() {
		return nil
	}
	return d.upcomingWhere(true)
}

// keepsFiles reports whether a task with no process could start again as it last ran. One
// whose definition has changed needs the files that were written for the new one.
func (d *decision) keepsFiles() bool {
	if s := d.record.Service; d.def.External {
		return s != nil && s.Config != "" // its service runs on them in any case
	}
	last := d.record.Last
	return d.def.longLived() && last != nil && last.Spec == d.def.digest()
}

// takeOutsideTurn takes the new outputs that call for no restart.
func (d *decision) takeOutsideTurn() {
	d.pass.taking, d.pass.behind = nil, nil
	for _, in := range d.upcomingWhere(false) {
		behind := d.behindReruns([]input{in}, false)
		if len(behind) == 0 {
			d.pass.taking = append(d.pass.taking, in)
		}
		d.pass.behind = append(d.pass.behind, behind...)
	}
	slices.Sort(d.pass.behind)
	d.pass.behind = slices.Compact(d.pass.behind)
}

// take lets in the outputs that call for a restart, and reports whether there are any that it may.
func (d *decision) take(wasHealthy bool) bool {
	upcoming := d.upcomingForRestart()
	if len(upcoming) == 0 || len(d.behindReruns(upcoming, false)) > 0 {
		return false
	}
	if d.pass.taking = append(d.pass.taking, upcoming...); d.record.Turn != nil {
		d.record.Untried, d.dirty = true, true
		d.noteTrial(upcoming, wasHealthy)
	}
	return true
}

// restartOnNewFiles restarts the process once the files that it is to have are in place.
func (d *decision) restartOnNewFiles() command {
	if d.take(d.pass.status.Ready || d.def.Task.Group.Update.IgnoreChecks) || d.reverting() {
		return d.delivered(loop.Result{})
	}
	return d.beginRestart()
}

// restartOutOfTurn takes only the files that cannot wait, as a roll may have halted at the others.
func (d *decision) restartOutOfTurn(expires time.Time) command {
	urgent := slices.DeleteFunc(d.upcomingForRestart(), func(in input) bool { return !d.record.Process.Given[in.Address].ExpiresAt.Equal(expires) })
	if len(urgent) == 0 {
		return d.beginRestart()
	}
	if behind := d.behindReruns(urgent, false); len(behind) > 0 {
		return d.whileHeldBack(loop.Result{Waiting: behind})
	}
	d.pass.taking = append(d.pass.taking, urgent...)
	return d.delivered(loop.Result{})
}

// awaitFiles has a task that is about to start take what it may. It returns nil if there
// is nothing to wait for.
func (d *decision) awaitFiles() command {
	if d.def.External && d.keepsFiles() {
		return nil
	}
	upcoming := d.upcomingForRestart()
	d.takeOutsideTurn()
	if d.keepsFiles() && len(upcoming) > 0 && len(d.behindReruns(upcoming, false)) == 0 {
		if claim := d.claim(); claim.Limit > 0 {
			return takeTurn{claim: claim}
		}
		return d.turnAnsweredWhileDown(true)
	}
	return d.awaitTaken()
}

// turnAnsweredWhileDown starts the task on the new files if it has a turn, and else on the old.
func (d *decision) turnAnsweredWhileDown(granted bool) command {
	if granted && d.take(d.record.Backoff.Streak < 2) {
		d.record.Backoff, d.dirty = backoff{}, true // they may be the cure
	}
	if next := d.awaitTaken(); next != nil {
		return next
	}
	return d.startInTime()
}

// awaitTaken does not wait for an input that is failing, as the old files are better than none.
// A start that needs current files does wait, as the old ones may hold a revoked lease.
func (d *decision) awaitTaken() command {
	var waiting []string
	for _, in := range d.inputs {
		if (in.current.Err == nil || d.needsCurrent()) && (d.takes(in) || d.reverts(in)) {
			waiting = append(waiting, string(in.Address))
		}
	}
	if waiting == nil {
		return nil
	}
	return d.conclude(loop.Result{Waiting: waiting})
}

func (d *decision) takes(in input) bool {
	if in.upcoming() == nil {
		return false
	}
	if d.record.state() == down && !d.keepsFiles() {
		return !d.rejected()
	}
	return slices.ContainsFunc(d.pass.taking, func(taken input) bool { return taken.Address == in.Address })
}

// orders returns what the task now tells its inputs.
func (d *decision) orders() (orders map[loop.Address]resource.Order) {
	for _, in := range d.inputs {
		var o resource.Order
		if t := d.record.Trial; t != nil {
			o.Good, o.Revert = t.Good[in.Address], t.Failure != "" && t.Good[in.Address] != 0
		}
		if d.takes(in) {
			o.Take = in.upcoming().ID
		}
		if o == (resource.Order{}) {
			continue
		}
		if orders == nil {
			orders = map[loop.Address]resource.Order{}
		}
		orders[in.Address] = o
	}
	return orders
}
