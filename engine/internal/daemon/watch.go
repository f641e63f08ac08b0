package daemon

import (
	"context"
	"reflect"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/inspect/draw"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/task"
)

const (
	// watchGap is the least time between two updates. An update that took longer to make is
	// followed by twice that time, so a watcher never takes more than a third of a core.
	watchGap = 20 * time.Millisecond

	// watchRecheck is how often a watch looks for what changes with no pass, such as an expiry.
	watchRecheck = 2 * time.Second
)

// watcher knows what one caller has been sent.
type watcher struct {
	*runner
	sent map[loop.Address]watched
}

type watched struct {
	node   loop.Wired
	row    api.Resource
	detail api.Detail
	shown  string // its address, as the caller knows it
}

func (r *runner) handleWatch(ctx context.Context, _ control.None, send func(api.Update) error) error {
	w := watcher{runner: r}
	for first := true; ctx.Err() == nil; first = false {
		began := time.Now()
		nodes, kindless, passed := r.graph.Loop.Survey()
		update := w.update(nodes, unconfirmedIn(kindless))
		rest := max(watchGap, 2*time.Since(began))
		if first || len(update.Changed)+len(update.Removed) > 0 {
			if err := send(update); err != nil {
				return err
			}
		}
		select {
		case <-passed:
		case <-time.After(watchRecheck):
		case <-ctx.Done():
		}
		select {
		case <-time.After(max(watchGap, rest-time.Since(began))):
		case <-ctx.Done():
		}
	}
	return nil
}

// update returns what differs from the last one.
func (w *watcher) update(nodes []loop.Wired, ports unconfirmed) api.Update {
	owners := map[loop.Address]*resource.TaskState{}
	for _, n := range nodes {
		if t, ok := n.Output.(*resource.TaskState); ok {
			owners[n.Address] = t
		}
	}
	update, now, before := api.Update{Engine: w.engine()}, w.env.Now(), w.sent
	w.sent = make(map[loop.Address]watched, len(nodes))
	note := func(n loop.Wired, row api.Resource) {
		next, known := before[n.Address]
		if !known || next.node.Revision != n.Revision || !reflect.DeepEqual(next.row, row) {
			if d := w.detail(n, row, next); !reflect.DeepEqual(d, next.detail) {
				shown := w.redactor.Load().Detail(d)
				if known && shown.Address != next.shown {
					update.Removed = append(update.Removed, next.shown)
				}
				update.Changed, next.detail, next.shown = append(update.Changed, shown), d, shown.Address
			}
			next.node, next.row = n, row
		}
		w.sent[n.Address] = next
	}
	for _, n := range nodes {
		note(n, ports.mark(resourceOf(n.View, owners[n.Address.Task()], now)))
	}
	for _, row := range w.ownTroubles() {
		note(loop.Wired{View: loop.View{Address: loop.Address(row.Address)}}, row)
	}
	for address, old := range before {
		if _, still := w.sent[address]; !still {
			update.Removed = append(update.Removed, old.shown)
		}
	}
	return update
}

func (w *watcher) detail(n loop.Wired, row api.Resource, last watched) api.Detail {
	d := api.Detail{Resource: row, Facts: last.detail.Facts}
	if n.Output != last.node.Output {
		d.Facts = nil
		for _, fact := range w.graph.Facts(n.View) {
			d.Facts = append(d.Facts, api.Fact(fact))
		}
	}
	var given map[loop.Address]resource.Version
	if n.Kind == resource.TaskKind {
		given = task.Given(w.env.Store, n.Address)
	}
	def := w.definition(n.Address.Task())
	for _, address := range n.Inputs {
		in := api.Input{Address: string(address)}
		if own := inputOf(def, address); own != nil && given != nil {
			in.Change, in.Given = draw.Change(own.Change, own.Served), given[address].Time()
		}
		d.Inputs = append(d.Inputs, in)
	}
	switch output := n.Output.(type) {
	case *resource.Value:
		if d.Absent = output.Answer.Absent; inputOf(def, n.Address) != nil {
			d.Version, d.Held = output.Version.Time(), output.Upcoming != nil
			for _, in := range def.Task.Installs[n.Address] {
				d.Installs = append(d.Installs, in.Path)
			}
		}
	case *resource.TaskState:
		d.GaveUp = output.Failed && !output.Denied
	}
	d.External = def != nil && def.External
	return d
}

func inputOf(def *task.Definition, address loop.Address) *resource.Input {
	for i := 0; def != nil && i < len(def.Inputs); i++ {
		if def.Inputs[i].Address == address {
			return &def.Inputs[i]
		}
	}
	return nil
}
