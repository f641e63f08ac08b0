// Package template is the template blocks: it finds out what each one reads,
// renders it when any of that changes, and keeps the result on disk.
package template

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/dialect"
	"github.com/reconcile/reconcile/engine/internal/event"
	"github.com/reconcile/reconcile/engine/internal/file"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/query"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/taskdir"
	"github.com/reconcile/reconcile/jobspec"
)

const (
	kind = "template"

	// maxSettle is how long a render waits for inputs that are changing together.
	maxSettle = time.Second
)

// Inputs is the [resource.Kind] of template blocks.
func Inputs(env *resource.Env, t *resource.Task) []resource.Input {
	var inputs []resource.Input
	for _, spec := range t.Spec.Templates {
		n := &node{Keeper: resource.NewKeeper[rendering](env, t, kind, spec.Destination), spec: spec}
		inputs = append(inputs, resource.Input{
			Spec:   loop.Spec{Address: n.Address, Kind: kind, Node: n},
			Change: spec.Change, Paths: []string{spec.Destination}, InEnv: spec.Env,
		})
	}
	return inputs
}

// rendering is what the stored bytes were made from.
type rendering struct {
	Text      resource.Version `json:"text"`                // the template and its settings
	Environ   resource.Version `json:"environ"`             // the variables that it could see
	TokensEnd time.Time        `json:"tokens_end,omitzero"` // when the first token among them expires
	Reads     []read           `json:"reads,omitempty"`
	Memo      dialect.Memo     `json:"memo,omitzero"`
	Run       uint64           `json:"run,omitempty"` // of a template that renders once
}

type read struct {
	Query   query.Query      `json:"query"`
	Version resource.Version `json:"version"`
	Expires bool             `json:"expires,omitempty"`
}

type node struct {
	resource.Keeper[rendering]
	spec *jobspec.Template

	// A change is first noticed at since, and last seen to move at moved.
	since, moved time.Time
	seen         []read

	// wasCurrent is set once the output has matched its inputs in this process.
	// Until then there is no burst of changes for a wait block to sit out.
	wasCurrent bool

	// tried is what a render that has yet to succeed read, and failure how it ended.
	// Both stand while the next is held back, so that its sources are not let go of.
	tried   []query.Query
	failure loop.Result
}

func (n *node) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	return n.Keep(func() loop.Result { return n.update(ctx, p) })
}

func (n *node) update(ctx context.Context, p *loop.Pass) loop.Result {
	current, last := n.Current()
	// What the last good output read stays an input until there is a new one, so
	// that its leases are kept up.
	before := newReader(n.Env, p, n.Task)
	for _, r := range last.Reads {
		before.ask(r.Query)
	}
	if end := before.renewedEnd(last.Reads); !end.IsZero() && !n.spec.Once {
		// Its leases last even while it cannot be rendered again. A token that it has
		// from the environment does not.
		n.Amend(func(v *resource.Value) { v.ExpiresAt = resource.Earliest(end, last.TokensEnd) })
	}
	text, blocked := n.text(p)
	if blocked != nil {
		return *blocked
	}
	environ := before.environ(text)
	next := rendering{Text: n.textVersion(text), Environ: environ.version}
	if n.spec.Once {
		next.Run = n.Env.Run
	}
	sameText := current.Version != 0 && next.Text == last.Text

	switch {
	case !sameText || next.Run != last.Run || n.Rotating():
	case n.spec.Once:
		return n.keep(current.Content, last, loop.Result{})
	case next.Environ == last.Environ && slices.Equal(before.reads(), last.Reads):
		n.since, n.wasCurrent, n.tried, n.failure = time.Time{}, true, nil, loop.Result{}
		content := current.Content
		expires, marks := before.lifetime()
		content.Marks = marks
		// A lease's end moves at each renewal, and is not worth a write.
		n.Amend(func(v *resource.Value) { v.ExpiresAt = expires })
		content.ExpiresAt = expires
		return n.keep(content, last, before.trouble(nil))
	default:
		if until := n.holdUntil(p, before.reads(), current.ExpiresAt); !until.IsZero() {
			for _, q := range n.tried {
				before.ask(q)
			}
			result := before.trouble(nil)
			if n.failure.Err != nil {
				result = n.failure
			}
			result.WakeAt = until
			return result
		}
	}

	if sameText {
		next.Memo = last.Memo
	}
	why := before.changed(last.Reads)
	switch {
	case current.Version == 0:
		why = nil
	case !sameText:
		why = []string{"its text changed"}
	case why == nil:
		why = []string{"its variables changed"}
	}
	n.Amend(func(v *resource.Value) { v.Outdated = true }) // until the render is committed
	n.failure = n.render(ctx, p, text, next, why)
	return n.failure
}

// keep stores the same bytes under the block's present mode and owner.
func (n *node) keep(content resource.Content, meta rendering, result loop.Result) loop.Result {
	content.Files = n.files(content.File(n.spec.Destination))
	if err := n.Commit(resource.Update[rendering]{Content: content, Meta: meta}); err != nil {
		return loop.Result{Err: err}
	}
	return result
}

// holdUntil returns when to look again if a change is to be held back, or zero.
func (n *node) holdUntil(p *loop.Pass, reads []read, expires time.Time) time.Time {
	now := n.Env.Now()
	if n.since.IsZero() || now.Before(n.since) {
		n.since, n.seen = now, nil
	}
	if !slices.Equal(reads, n.seen) {
		n.moved, n.seen = now, reads
	}
	if n.wasCurrent && n.spec.WaitMin > 0 && !n.Env.DryRun {
		latest := n.since.Add(resource.Patience(n.spec.WaitMax, n.since, expires))
		if until := resource.Earliest(n.moved.Add(n.spec.WaitMin), latest); now.Before(until) {
			return until
		}
	}
	if until := n.since.Add(resource.SettleTime(maxSettle, n.since, expires)); now.Before(until) && !p.Settled() {
		return until
	}
	return time.Time{}
}

func (n *node) text(p *loop.Pass) (string, *loop.Result) {
	if n.spec.Source == "" {
		return n.spec.Data, nil
	}
	in := file.Source(n.Env, p, n.Task, n.spec.Source, n.spec.Destination)
	if blocked := resource.Missing(in); blocked != nil {
		return "", blocked
	}
	return string(file.Text(in.Value.Answer.Text)), nil
}

func (n *node) textVersion(text string) resource.Version {
	s := n.spec
	return resource.VersionOf(fmt.Appendf(nil, "%q %q %t %t %s", s.LeftDelimiter, s.RightDelimiter, s.Env, s.AllowMissingKeys, text))
}

func (n *node) render(ctx context.Context, p *loop.Pass, text string, meta rendering, why []string) loop.Result {
	parsed, problems := dialect.Parse(text, n.spec.LeftDelimiter, n.spec.RightDelimiter)
	if len(problems) > 0 {
		return loop.Result{Err: problems[0]}
	}
	r := newReader(n.Env, p, n.Task)
	environ := r.environ(text)
	if !environ.complete {
		return r.trouble(nil)
	}
	out, err := parsed.Render(dialect.Input{
		Env: environ.values, Read: r.answer, AllowMissingKeys: n.spec.AllowMissingKeys, Now: n.Env.Now(), Memo: meta.Memo,
	})
	result := r.trouble(out.Waiting)
	n.tried = r.order
	u := resource.Update[rendering]{Type: event.Updated, Verb: "rendered", Why: why}
	switch {
	case r.unknown != "":
		u.Why = append(slices.Clone(why), "its content is unknown until "+r.unknown+" is read")
		out.Text, result = fmt.Appendf(nil, "# unknown %d\n", meta.Text), loop.Result{}
	case err != nil && !errors.Is(result.Err, resource.ErrDenied):
		return loop.Result{Err: err}
	case err != nil || len(out.Waiting) > 0:
		return result
	}

	meta.Environ, meta.Reads, meta.Memo = environ.version, r.reads(), out.Memo
	for _, token := range r.tokens {
		meta.TokensEnd = resource.Earliest(meta.TokensEnd, token.Value.ExpiresAt)
	}
	u.Meta, u.Files = meta, n.files(out.Text)
	if !n.spec.Once {
		u.ExpiresAt, u.Marks = r.lifetime()
	}
	if n.spec.Env {
		if u.Env, err = dialect.ParseEnv(out.Text); err != nil {
			return loop.Result{Err: fmt.Errorf("reading its output as variables: %w", err)}
		}
		if len(u.Env) == 0 {
			u.Env = nil
		}
	}
	if held := n.verify(ctx, p, u.Content); held != nil {
		return *held
	}
	if err := n.Commit(u); err != nil {
		return loop.Result{Err: err}
	}
	n.since, n.wasCurrent = time.Time{}, true
	// The write wakes no one, so another pass must let go of what is no longer read.
	if why != nil {
		result.WakeAt = n.Env.Now()
	}
	return result
}

func (n *node) files(text []byte) taskdir.Files {
	f := taskdir.File{Path: n.spec.Destination, Data: text, Mode: n.spec.Perms, Owner: n.Task.Owner}
	if !n.spec.PermsStated {
		f.Mode = 0o644
	}
	if len(text) == 0 {
		f.Data = nil
	}
	if n.spec.UID != nil {
		f.Owner.UID = *n.spec.UID
	}
	if n.spec.GID != nil {
		f.Owner.GID = *n.spec.GID
	}
	return taskdir.Files{List: []taskdir.File{f}}
}
