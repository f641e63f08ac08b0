package engine

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
)

// jobFilesAddress stands for a refused reload, in status and in events.
const jobFilesAddress = "job_files"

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
	r.systemd.Reloading()
	jobs, report, err := r.load(ctx)
	if err == nil {
		jobs, err = r.config.withSecret(jobs, report, r.env.Store)
	}
	if err == nil {
		err = r.graph.Apply(jobs, prune, func(tasks []*task.Definition) {
			r.refusal.Store(nil)
			if r.edits != nil {
				r.edits.doubt() // making the instances may have read more files
			}
			r.env.Emit(event.Event{Type: event.Engine, Reason: event.Reloaded, Form: "reloaded the job files"})
			r.follow(tasks)
		})
	}
	if err = r.conceal().error(err); err != nil {
		e := event.Event{Address: jobFilesAddress, Type: event.Failed, Reason: event.ReloadRefused, Form: "refused to reload, and running on as before: {error}", Err: err}
		where := firstError(report)
		e.Causes = event.Join(where, []event.Reason{event.ReloadRefused})
		r.refusal.Store(new(strings.Join(append([]string{e.Headline()}, where...), "; ")))
		r.env.Emit(e)
	}
	r.graph.NoteActivity() // the refusal came or went, and perhaps no node has to run
	r.tellReady(err)
	var text strings.Builder
	_ = report.WriteText(&text, false) // a Builder takes anything
	return text.String(), err
}

// firstError says where a report's first error is, if it has one in a file. It leaves
// out what the error says, which may quote a secret.
func firstError(report Report) []string {
	for _, d := range report.Diagnostics {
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
