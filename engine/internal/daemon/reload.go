package daemon

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/graph/summary"
	"github.com/reconcile/reconcile/engine/internal/inspect"
	"github.com/reconcile/reconcile/engine/internal/inspect/diff"
	"github.com/reconcile/reconcile/engine/internal/inspect/report"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
)

// jobFilesAddress stands for a refused reload, in status and in events.
const jobFilesAddress = "job_files"

func (r *runner) load(ctx context.Context) (*inspect.Loaded, error) {
	loaded := r.edits.BeforeLoad()
	files, err := r.config.Load(ctx)
	loaded(files)
	if err == nil {
		r.redact(files.Set.Jobs)
	}
	return files, err
}

// redact has the sensitive values of jobs hidden from now on. A launch may call it during a reload.
func (r *runner) redact(jobs []*jobspec.Job) {
	for {
		if old := r.redactor.Load(); r.redactor.CompareAndSwap(old, new(old.With(jobs))) {
			return
		}
	}
}

// jobsOf returns the jobs to apply. A sensitive value that is made from a UUID is
// known only now.
func (r *runner) jobsOf(files *inspect.Loaded) (graph.Jobs, error) {
	jobs, err := files.Jobs(r.config.Location, r.env.Store)
	r.redact(jobs.List)
	return jobs, err
}

func (r *runner) reloadOnRequest(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.config.Reload:
			_, _ = r.reload(ctx, r.config.Prune) // an event tells how it went
		}
	}
}

func (r *runner) reloadOnEdit(ctx context.Context) {
	for r.edits != nil && r.edits.AwaitEdit(ctx) {
		_, _ = r.reload(ctx, r.config.Prune) // an event tells how it went
	}
}

// reloaded is what came of a reload.
type reloaded struct {
	diagnostics   string
	before, after summary.Set // of the settings; empty if they could not be read
}

// reload applies the job files again. If it fails, or ctx ends first, everything runs on as it was.
func (r *runner) reload(ctx context.Context, prune bool) (result reloaded, _ error) {
	r.applying.Lock()
	defer r.applying.Unlock()
	if r.ending() {
		return result, errStopping
	}
	r.config.Systemd.Reloading()
	var jobs graph.Jobs
	files, err := r.load(ctx)
	if ctx.Err() != nil {
		if r.edits != nil {
			r.edits.ForgetLoad()
		}
		r.tellReady(nil)
		return result, fmt.Errorf("nothing was reloaded: %w", ctx.Err())
	}
	if err == nil {
		jobs, err = r.jobsOf(files)
	}
	if err == nil {
		result.before, err = summary.Load(r.env.Store)
	}
	if err == nil {
		err = r.graph.Apply(jobs, prune, func(tasks []*task.Definition) {
			r.refusal.Store(nil)
			if r.edits != nil {
				r.edits.MarkDirty() // making the instances may have read more files
			}
			r.env.Emit(event.Event{Type: event.Engine, Reason: event.Reloaded, Form: "reloaded the job files"})
			r.adopt(tasks)
		})
	}
	if err == nil {
		r.forgetStopped(jobs, prune)
		if result.after, _ = summary.Load(r.env.Store); result.after == nil { // the reload stands
			result.before = nil
		}
	}
	if err = r.redactor.Load().Err(err); err != nil {
		e := event.Event{Address: jobFilesAddress, Type: event.Failed, Reason: event.ReloadRefused, Form: "refused to reload, and running on as before: {error}", Err: err}
		where := firstError(files.Report.Diagnostics)
		e.Causes = event.Join(where, []event.Reason{event.ReloadRefused})
		r.refusal.Store(new(strings.Join(append([]string{e.Headline()}, where...), "; ")))
		r.env.Emit(e)
	}
	r.graph.NoteActivity() // the refusal came or went, and perhaps no node has to run
	r.tellReady(err)
	var text strings.Builder
	_ = report.Text(&text, files.Report.Diagnostics, files.Report.Files, false) // a Builder takes anything
	result.diagnostics = text.String()
	return result, err
}

// forgetStopped drops the stops by hand of tasks that the jobs no longer have.
func (r *runner) forgetStopped(jobs graph.Jobs, prune bool) {
	var staying []*task.Definition
	for _, def := range r.definitions() {
		if def.Leaving == task.NotDismissed {
			staying = append(staying, def)
		}
	}
	inScope := func(name string) bool {
		return prune || slices.ContainsFunc(jobs.List, func(job *jobspec.Job) bool { return job.Name == name })
	}
	_ = r.graph.Tasks.ForgetStopped(staying, inScope) // the next reload tries again
}

func (r *runner) handleReload(wait bool) func(context.Context, control.ReloadRequest, func(control.ReloadReply) error) error {
	return func(ctx context.Context, q control.ReloadRequest, send func(control.ReloadReply) error) error {
		since := r.history.Last()
		result, err := r.reload(ctx, q.Prune || r.config.Prune)
		if err != nil {
			return send(control.ReloadReply{Diagnostics: result.diagnostics, Refusal: err.Error()})
		}
		changes := diff.Changes(result.before, result.after)
		w := awaitReload(changes, r.taskAddresses())
		if err := send(control.ReloadReply{Diagnostics: result.diagnostics, Changes: r.redactor.Load().Changes(changes)}); err != nil || !wait {
			return err
		}
		return r.await(ctx, w, since, func(o api.Outcome) error {
			return send(control.ReloadReply{Outcome: new(r.redactor.Load().Outcome(o))})
		})
	}
}

// firstError says where the first error is, if there is one in a file. It leaves
// out what the error says, which may quote a secret.
func firstError(diags jobspec.Diagnostics) []string {
	for _, d := range diags {
		switch {
		case d.Severity != jobspec.SeverityError:
		case d.Range.Start.Line > 0:
			return []string{fmt.Sprintf("the first error is at %s:%d", d.Range.Filename, d.Range.Start.Line)}
		case d.Range.Filename != "":
			return []string{"the first error is in " + d.Range.Filename}
		}
	}
	return nil
}
