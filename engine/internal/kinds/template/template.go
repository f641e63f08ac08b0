// Package template is the template blocks: it finds out what each one reads,
// renders it when any of that changes, and keeps the result on disk.
package template

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/templating/dialect"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

// maxSettle is how long a render waits for inputs that are changing together.
const maxSettle = time.Second

// rendering is what the stored bytes were made from.
type rendering struct {
	Text      resource.Version `json:"text"`                // the template and its settings
	Environ   resource.Version `json:"environ"`             // the variables that it could see
	TokensEnd time.Time        `json:"tokens_end,omitzero"` // in edition 0, when the first token among them expires
	Reads     []read           `json:"reads,omitempty"`
	Memo      dialect.Memo     `json:"memo,omitzero"`
	Run       uint64           `json:"run,omitempty"` // of a template that renders once
	Edition   int              `json:"edition,omitempty"`

	// PrintsUnset is set while a text that edition 0 rendered prints a name with no value.
	PrintsUnset bool `json:"prints_unset,omitempty"`

	// Good is an earlier output, for as long as the task may ask to have it back.
	Good *earlierOutput `json:"good,omitempty"`
}

type read struct {
	Query   query.Query      `json:"query"`
	Version resource.Version `json:"version"`
	Expires bool             `json:"expires,omitempty"`
}

type node struct {
	resource.Output[rendering]
	spec *jobspec.Template

	// environ is the version of the task's variables, which are fixed for the life of the
	// node. The variables themselves would take more memory than all the rest of it.
	environ resource.Version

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

	// held is the render that waits for the task to take it, and origins what the latest one read.
	held    *heldRender
	origins []resource.Origin
}

func (n *node) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	return n.Sync(p, func() loop.Result {
		n.Amend(func(v *resource.Value) { v.Handover, v.Denied = resource.Handover{}, false })
		err := n.tendGood(p)
		result := loop.Result{Err: err}
		if err == nil {
			result = n.update(ctx, p)
		}
		if errors.Is(result.Err, fault.ErrDenied) {
			n.noteDenial(p)
		}
		n.offer(n.canRevert(p))
		return result
	})
}

// noteDenial marks an output that holds an answer which is now denied.
func (n *node) noteDenial(p *loop.Pass) {
	_, last := n.Current()
	r := n.newReader(p)
	for _, read := range last.Reads {
		r.ask(read.Query)
	}
	n.Amend(func(v *resource.Value) { v.Denied = slices.ContainsFunc(r.all(), resource.Denied) })
}

func (n *node) update(ctx context.Context, p *loop.Pass) loop.Result {
	current, last := n.Current()
	// What the last good output read stays an input until there is a new one, so
	// that its leases are kept up.
	before := n.newReader(p)
	for _, r := range last.Reads {
		before.ask(r.Query)
	}
	held := n.held
	n.held, n.origins = nil, before.origins(nil)
	if end := before.renewedEnd(last.Reads); !end.IsZero() && !n.spec.Once {
		// Its leases last even while it cannot be rendered again.
		n.Amend(func(v *resource.Value) { v.ExpiresAt = resource.Earliest(end, last.TokensEnd) })
	}
	if n.spec.Env {
		// A lease's end moves at each renewal, and is not worth a write.
		current.Credentials = before.credentials(current.Credentials, last.Reads)
		n.Amend(func(v *resource.Value) { v.Credentials = current.Credentials })
	}
	if n.spec.Once {
		current.Marks = resource.MergeMarks(current.Marks, before.leases(last.Reads))
		if at := revokedAt(p, current.Marks); !at.IsZero() {
			// Its task has ended. If that starts again, it waits for a new rendering.
			current.ExpiresAt, last.Run = at, 0
			return n.keep(current.Content, last, loop.Result{})
		}
	}
	d, blocked := n.draft(p)
	if blocked != nil {
		return *blocked
	}
	next := &d.meta
	next.Good, d.held = last.Good, held
	earlier := current.Version != 0 && last.Edition < edition
	sameText := current.Version != 0 && (next.Text == last.Text || earlier && n.textVersion(n.earlierText(d.text)) == last.Text)
	d.upgrade = earlier && sameText && next.Run == last.Run && !n.Rotating()

	switch {
	case !sameText || next.Run != last.Run || n.Rotating():
	case n.spec.Once:
		if !earlier {
			return n.keep(current.Content, last, loop.Result{})
		}
		if same, waiting := before.stillHolds(d.text, current.Version, last.Reads); !same {
			return n.keep(current.Content, last, loop.Result{Waiting: waiting})
		}
	case !earlier && next.Environ == last.Environ && slices.Equal(before.reads(), last.Reads):
		n.since, n.wasCurrent, n.tried, n.failure = time.Time{}, true, nil, loop.Result{}
		content := current.Content
		expires, marks := before.lifetime()
		content.Marks = marks
		// A lease's end moves at each renewal, and is not worth a write.
		n.Amend(func(v *resource.Value) { v.ExpiresAt = expires })
		content.ExpiresAt = expires
		return n.keep(content, last, before.trouble(nil))
	case n.stillHeld(p, held): // it has had its wait
	default:
		if until := n.holdUntil(p, before.reads(), current.ExpiresAt); !until.IsZero() {
			// It may hold a lease that was revoked when its task last ended, and those who
			// follow a task with rerun must know that more is to come.
			if n.held = held; !n.wasCurrent || len(current.Marks) > 0 || n.Task.Spec.Rerun {
				n.Defer()
			}
			before.confined = d.fromTask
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
	d.why = before.changed(last.Reads)
	switch {
	case current.Version == 0:
		d.why = nil
	case !sameText:
		d.why = event.Edited.Because("its text changed").List()
	case d.why == nil:
		d.why = event.Edited.Because("its variables changed").List()
	}
	n.Amend(func(v *resource.Value) { v.Outdated = true }) // until the render is committed
	n.failure = n.render(ctx, p, d)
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
	if n.wasCurrent && n.spec.WaitMin > 0 {
		latest := n.since.Add(resource.Patience(n.spec.WaitMax, n.since, expires))
		if until := resource.Earliest(n.moved.Add(n.spec.WaitMin), latest); n.Env.Pacing.Holds(now, until) {
			return until
		}
	}
	if until := n.since.Add(resource.SettleTime(maxSettle, n.since, expires)); now.Before(until) && !p.Settled() {
		return until
	}
	return time.Time{}
}

func (n *node) files(text []byte) taskdir.Files {
	f := taskdir.File{Path: n.spec.Destination, Data: text, Mode: n.spec.Perms, Owner: n.Task.Owner}
	if !n.spec.PermsStated {
		// A group that the job names is meant to read it.
		if f.Mode, f.Private = 0o600, true; n.spec.GID != nil {
			f.Mode = 0o640
		}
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
