package template

import (
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// heldRender is a render that has passed verify, and that the task has yet to take.
type heldRender struct {
	resource.Upcoming
	from rendering
}

// madeFrom reports whether h is a render of the same text and inputs. It then stands for the
// new one, even if the template prints the time.
func (h *heldRender) madeFrom(r rendering) bool {
	return h != nil && h.from.Text == r.Text && h.from.Environ == r.Environ && slices.Equal(h.from.Reads, r.Reads)
}

// stillHeld reports whether nothing that a held render read has changed since.
func (n *node) stillHeld(p *loop.Pass, held *heldRender) bool {
	if held == nil {
		return false
	}
	r := n.newReader(p)
	for _, old := range held.from.Reads {
		r.ask(old.Query)
	}
	return slices.Equal(r.reads(), held.from.Reads)
}

// earlierOutput is all that it takes to commit an output again.
type earlierOutput struct {
	Version resource.Version `json:"version"`
	Content resource.Content `json:"content"`
	From    rendering        `json:"from"`
}

// order returns what the task asks of the template, and false until it has said.
func (n *node) order(p *loop.Pass) (resource.Order, bool) {
	if task := loop.Observe[resource.TaskState](p, n.Task.Address).Value; task != nil {
		return task.Orders[n.Address], true
	}
	return resource.Order{}, false
}

// handOver reports whether an update may be committed now, and holds it back if not.
func (n *node) handOver(p *loop.Pass, r *reader, u *resource.Update[rendering], held *heldRender) bool {
	current, last := n.Current()
	if !n.Task.Defers(n.spec.Change) || !n.Env.Pacing.Awaits() || current.Version == 0 || u.Quiet || current.Expired(n.Env.Now()) {
		return true
	}
	edited := u.Meta.Text != last.Text || u.Meta.Environ != last.Environ
	changed := func(q query.Query) bool {
		v := r.inputs[q].Value
		return v == nil || !slices.ContainsFunc(last.Reads, func(old read) bool { return old.Query == q && old.Version == v.Version })
	}
	// A copy of a key or a token must change with the original, which is on disk already.
	if !edited && !slices.ContainsFunc(r.order, func(q query.Query) bool { return changed(q) && !isCredential(r.inputs[q]) }) {
		return true
	}
	if n.held = held; held == nil {
		n.held = &heldRender{from: u.Meta, Upcoming: resource.Upcoming{
			ID: resource.VersionOf(u.File(n.spec.Destination)), Edited: edited, Changed: r.origins(changed),
			Why: append(event.InputChanged.Because(n.Task.Shorten(n.Address)+" changed").List(), u.Why...),
		}}
	}
	// Also if the commit fails, or the task would withdraw its order, and then give it again.
	n.Amend(func(v *resource.Value) { v.Outdated = false })
	order, _ := n.order(p)
	if order.Take != n.held.ID {
		return false
	}
	if order.Good == current.Version {
		last.Good = nil
		u.Meta.Good = &earlierOutput{current.Version, current.Content, last}
	}
	return true
}

// isCredential reports whether an input is a block of a task, other than a template.
func isCredential(in loop.Input[resource.Value]) bool {
	return in.Value != nil && !in.Value.Remote && in.Address.Task() != "" && !slices.Contains([]string{kind, string(query.File)}, in.Address.Parts().Kind)
}

// tendGood lets go of the earlier output once the task has no use for it, or commits it again.
func (n *node) tendGood(p *loop.Pass) error {
	current, last := n.Current()
	good := last.Good
	if good == nil {
		return nil
	}
	switch order, known := n.order(p); {
	case !known:
	case order.Good != good.Version:
		last.Good = nil
		err := n.Commit(resource.Update[rendering]{Content: current.Content, Meta: last})
		n.Amend(func(v *resource.Value) { v.Outdated = current.Outdated })
		return err
	case order.Revert && n.canRevert(p):
		content := good.Content
		content.Files = n.files(content.File(n.spec.Destination))
		return n.Commit(resource.Update[rendering]{
			Content: content, Meta: good.From, Type: event.Updated, Verb: "reverted",
			Why: event.Reverted.Because("its task was not healthy with the change").List(),
		})
	}
	return nil
}

// canRevert reports whether there is an earlier output in which nothing has expired. A
// credential or a root that has been replaced may have been revoked, and counts as such.
func (n *node) canRevert(p *loop.Pass) bool {
	_, last := n.Current()
	if last.Good == nil {
		return false
	}
	r, intact := n.newReader(p), true
	for _, old := range last.Good.From.Reads {
		// Each is asked for, so that its lease is kept up.
		switch v := r.ask(old.Query).Value; {
		case v == nil:
			intact = intact && !old.Expires && len(last.Good.Content.Marks) == 0
		case old.Expires || len(v.Marks) > 0:
			intact = intact && v.Version == old.Version && !v.Revoked && !v.Expired(n.Env.Now())
		}
	}
	return intact
}

// offer publishes what the task needs to know for its orders.
func (n *node) offer(revertible bool) {
	n.Amend(func(v *resource.Value) {
		if v.Revertible, v.Origins = revertible, n.origins; n.held != nil {
			v.Upcoming = &n.held.Upcoming
		}
	})
}

// origins lists what is behind the queries that picks selects, or behind all if it is nil.
func (r *reader) origins(picks func(query.Query) bool) (all []resource.Origin) {
	if (!r.task.AfterRerun && !r.task.Spec.Rerun) || r.spec.Once {
		return nil
	}
	for _, q := range r.order {
		switch in := r.inputs[q]; {
		case picks != nil && !picks(q):
		case in.Value == nil:
			all = append(all, resource.UnknownOrigin)
		case in.Value.Origins != nil:
			all = append(all, in.Value.Origins...)
		default:
			all = append(all, resource.Origin{Name: string(in.Address)})
		}
	}
	return all
}
