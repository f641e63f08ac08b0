package resource

import (
	"context"
	"errors"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// Retired stands in for an input that has left the job. It removes the files and
// the record, once no process that was started with them runs.
type Retired struct {
	Env     *Env
	Address loop.Address
	Task    loop.Address
	Dir     taskdir.Dir

	// Outdates reports whether a process is about to be stopped or restarted.
	Outdates func(*TaskState) bool

	// Writers is as in [Task]. A file that another resource now writes is left to it.
	Writers map[string]loop.Address

	// Release, if set, lets go of what else the input had. It may be called more than once.
	Release func() error
}

// Reconcile implements [loop.Node].
func (r *Retired) Reconcile(_ context.Context, p *loop.Pass) loop.Result {
	r.Env.Watch(r.Address)
	// The task's last node may be in the middle of a start, of which its state shows nothing.
	task := loop.ObserveCurrent[TaskState](p, r.Task)
	if s := task.Value; task.Defined && (s == nil || (s.MayRun() && r.Outdates(s))) {
		return loop.Result{Withdraw: true, Waiting: []string{string(r.Task)}}
	}
	if r.Release != nil {
		if err := r.Release(); err != nil {
			return loop.Result{Err: err}
		}
	}
	var old Value
	if found, err := r.Env.Store.Get(OutputPrefix+string(r.Address), &old); !found && !errors.Is(err, store.ErrDamaged) {
		return loop.Result{Err: err, Gone: err == nil}
	}
	if !slices.ContainsFunc(old.Files.List, func(f taskdir.File) bool { return r.Writers[r.Dir.Abs(f.Path)] != "" }) {
		if err := r.Env.Files.Remove(r.Dir, old.Files); err != nil {
			return loop.Result{Err: err}
		}
	}
	if err := r.Env.Store.Delete(OutputPrefix + string(r.Address)); err != nil {
		return loop.Result{Err: err}
	}
	if r.Address.Parts().Launch == "" { // the end of a launch is told once
		r.Env.Emit(event.Event{Address: r.Address, Type: event.Removed, Form: "removed {address}: {cause}", Causes: event.NotInJob.List()})
	}
	return loop.Result{Gone: true}
}
