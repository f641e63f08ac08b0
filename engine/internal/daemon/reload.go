package daemon

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/inspect"
	"github.com/reconcile/reconcile/engine/internal/inspect/report"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
)

// jobFilesAddress stands for a refused reload, in status and in events.
const jobFilesAddress = "job_files"

func (r *runner) load(ctx context.Context) (*inspect.Loaded, error) {
	loaded := r.edits.beforeLoad()
	files, err := r.config.Load(ctx)
	loaded(files)
	if err == nil {
		r.redactor.Store(new(r.redactor.Load().With(files.Set.Jobs)))
	}
	return files, err
}

// jobsOf returns the jobs to apply. A sensitive value that is made from a UUID is
// known only now.
func (r *runner) jobsOf(files *inspect.Loaded) (graph.Jobs, error) {
	jobs, err := files.Jobs(r.config.Location, r.env.Store)
	r.redactor.Store(new(r.redactor.Load().With(jobs.List)))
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

// reload applies the job files again, and returns their diagnostics as text. If
// it fails, everything runs on as it was.
func (r *runner) reload(ctx context.Context, prune bool) (string, error) {
	r.applying.Lock()
	defer r.applying.Unlock()
	if r.over || r.graph.Tasks.Phase() != task.Running {
		return "", errors.New("the engine is stopping")
	}
	r.config.Systemd.Reloading()
	var jobs graph.Jobs
	files, err := r.load(ctx)
	if err == nil {
		jobs, err = r.jobsOf(files)
	}
	if err == nil {
		err = r.graph.Apply(jobs, prune, func(tasks []*task.Definition) {
			r.refusal.Store(nil)
			if r.edits != nil {
				r.edits.markDirty() // making the instances may have read more files
			}
			r.env.Emit(event.Event{Type: event.Engine, Reason: event.Reloaded, Form: "reloaded the job files"})
			r.follow(tasks)
		})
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
	return text.String(), err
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
