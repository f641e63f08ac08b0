package template

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/sources/file"
	"github.com/reconcile/reconcile/engine/internal/templating/dialect"
	"github.com/reconcile/reconcile/jobspec"
)

// draft is what a render starts from.
type draft struct {
	text    string
	environ map[string]string // nil until it is needed
	meta    rendering
	why     []event.Cause
	held    *heldRender // by the last pass

	fromTask bool // a task can write the text
	rendered bool // the text is the output of another block, and may hold its secrets

	// unknown is the source of the text, if a dry run cannot ask that.
	unknown string

	// upgrade says that the stored output is of this text, in an earlier edition.
	upgrade bool
}

func (n *node) draft(p *loop.Pass) (*draft, *loop.Result) {
	d := &draft{text: n.spec.Data}
	if n.spec.Source != "" {
		in := file.Source(n.Env, p, n.Task, n.spec.Source, n.spec.Destination)
		if blocked := resource.Missing(in); blocked != nil {
			return nil, blocked
		}
		text, err := jobspec.DecodeText(in.Value.Answer.Text)
		if err != nil {
			return nil, &loop.Result{Err: fmt.Errorf("its source is not text: %w", err)}
		}
		d.text, d.fromTask, d.rendered = string(text), in.Value.Answer.FromTask, len(in.Value.Files.List) > 0
		if in.Value.Unknown {
			d.unknown = n.spec.Source
		}
	}
	if n.environ == 0 {
		d.environ, n.environ = environ(n.Task)
	}
	d.meta = rendering{Text: n.textVersion(d.text), Environ: n.environ, Edition: edition}
	if n.spec.Once {
		d.meta.Run = n.Env.Run
	}
	return d, nil
}

func (n *node) textVersion(text string) resource.Version {
	s := n.spec
	return resource.VersionOf(fmt.Appendf(nil, "%q %q %t %t %s", s.LeftDelimiter, s.RightDelimiter, s.Env, s.AllowMissingKeys, text))
}

// explain keeps only the place of an error in a text that may hold secrets, as errors quote the text.
func (d *draft) explain(err error) error {
	if e, ok := errors.AsType[dialect.Error](err); ok && (d.rendered || d.fromTask) {
		return dialect.Error{Line: e.Line, Column: e.Column, Summary: "The template is invalid, or fails here", Detail: "Its source may hold secrets, so it is not quoted; `reconcile render` shows more."}
	}
	return err
}

func (n *node) render(ctx context.Context, p *loop.Pass, d *draft) loop.Result {
	parsed, problems := dialect.Parse(d.text, n.spec.LeftDelimiter, n.spec.RightDelimiter)
	if len(problems) > 0 {
		return loop.Result{Err: d.explain(problems[0])}
	}
	r := n.newReader(p)
	r.confined, r.unknown = d.fromTask, d.unknown
	current, last := n.Current()
	if d.environ == nil {
		d.environ, _ = environ(n.Task)
	}
	in := dialect.Input{
		Env: d.environ, Read: r.answer, Alias: r.alias, AsEnv: n.spec.Env, AllowMissingKeys: n.spec.AllowMissingKeys, Now: n.Env.Now(), Memo: d.meta.Memo,
		Unset:     func(name string) bool { return n.Task.Spec.Unset(name) != "" },
		Sensitive: n.Task.Spec.IsSensitive,
	}
	out, err := parsed.Render(in)
	// A file that a task has had since edition 0 is kept fresh until its text is edited.
	if e, ok := errors.AsType[dialect.Error](err); ok && e.Unset && (d.upgrade || last.PrintsUnset && last.Text == d.meta.Text) {
		in.AllowUnset, d.meta.PrintsUnset = true, true
		out, err = parsed.Render(in)
	}
	result := r.trouble(out.Waiting)
	n.tried = r.order
	u := resource.Update[rendering]{Type: event.Updated, Verb: "rendered", Why: d.why, Meta: d.meta}
	switch revoked := r.givenUp(last.Reads); {
	case r.unknown != "":
		u.Why = append(slices.Clone(d.why), event.UnknownUntilRead(r.unknown))
		out.Text, result = fmt.Appendf(nil, "# unknown %d\n", d.meta.Text), loop.Result{}
	case err != nil && !errors.Is(result.Err, fault.ErrDenied):
		return loop.Result{Err: d.explain(err)}
	case err != nil || len(out.Waiting) > 0:
		return result
	case revoked != nil:
		result.Waiting = append(result.Waiting, revoked...)
		return result
	case d.upgrade:
		same, waiting := n.onlyUpgrades(r, d.text)
		if waiting != nil || !same && n.spec.Once {
			return loop.Result{Waiting: waiting}
		}
		if u.Quiet = same; same {
			u.Why = event.Upgraded.Because("reconcile was upgraded").List()
		} else if why := r.changed(last.Reads); why != nil {
			u.Why = why
		}
		if r.readsOutdated() {
			u.Meta.Edition = last.Edition
		}
	}

	u.Meta.Reads, u.Meta.Memo = r.reads(), out.Memo
	u.Files, u.Answer.FromTask = n.files(out.Text), r.fromTask()
	if len(out.Env) > 0 {
		u.Env = out.Env
	}
	u.Quiet = u.Quiet || bytes.Equal(current.File(n.spec.Destination), out.Text) && maps.Equal(current.Env, u.Env)
	if n.spec.Once {
		u.Marks = r.leases(u.Meta.Reads)
	} else {
		u.ExpiresAt, u.Marks = r.lifetime()
	}
	if n.spec.Env {
		u.Credentials = r.credentials(nil, u.Meta.Reads)
	}
	n.origins = r.origins(nil)
	if !d.held.madeFrom(u.Meta) {
		if rejected := n.verify(ctx, p, u.Content); rejected != nil {
			return *rejected
		}
		d.held = nil
	}
	if !n.handOver(p, r, &u, d.held) {
		result.WakeBy(current.ExpiresAt)
		return result
	}
	if err := n.Commit(u); err != nil {
		return loop.Result{Err: err}
	}
	n.since, n.wasCurrent, n.held = time.Time{}, true, nil
	// The write wakes no one, so another pass must let go of what is no longer read.
	if d.why != nil && (u.Meta.Edition == edition || !slices.Equal(u.Meta.Reads, last.Reads)) {
		result.WakeAt = n.Env.Now()
	}
	return result
}
