package graph

import (
	"context"
	"maps"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task"
)

// removal is the node that sees out the tasks which have left one instance. Once they have
// all ended it retires them and their inputs, and once those are gone it forgets them. It
// has no kind, which keeps it out of a status.
type removal struct {
	graph    *Graph
	instance loop.Address
	record   leavingRecord
	stays    bool // the instance has other tasks

	// Until they are retired: the tasks that have a definition, and all their nodes.
	leaving []*task.Definition
	nodes   []loop.Address

	// dependents are leaving tasks of other instances, which must see how these ended.
	dependents []loop.Address

	// neighbours are the inputs of the tasks that stay, whose files the others could read.
	neighbours []loop.Address

	writers map[string]loop.Address // of the tasks that stay
	retired []loop.Address          // inputs

	// network is the ID of the instance's, if it had one, and driver is the one that made it.
	network, driver string

	// done lets the engine exit.
	done func()
}

// leftovers is what the graph has only for as long as any task is leaving.
type leftovers struct {
	nodes   []loop.Address
	without func() []loop.Spec // if set, some of those nodes as they are without the tasks
	writes  []store.Write      // deletions
}

func (r *removal) spec() loop.Spec {
	return loop.Spec{Address: loop.NewAddress("removal", string(r.instance)), Node: r}
}

func (r *removal) tasks() (addresses []loop.Address) {
	for _, name := range slices.Sorted(maps.Keys(r.record)) {
		addresses = append(addresses, r.instance.TaskNamed(name))
	}
	return addresses
}

func (r *removal) Reconcile(ctx context.Context, p *loop.Pass) (result loop.Result) {
	if r.leaving != nil {
		if !r.ended(p) {
			return result
		}
		if result.Err = r.exclusively(p, r.retire); r.leaving != nil {
			r.done() // a store that cannot be written holds up no exit
			return result
		}
	}
	var pending, atWork bool
	for _, address := range slices.Concat(r.tasks(), r.retired) {
		in := loop.ObserveCurrent[resource.TaskState](p, address)
		pending, atWork = pending || in.Defined, atWork || (in.Defined && in.Err == nil)
	}
	if !pending {
		if r.network != "" {
			// A driver that is not told removes it after a while.
			p.Blocking(func() { _ = r.graph.Tasks.Driver(r.driver).Forget(ctx, r.network) })
		}
		result.Err = r.exclusively(p, r.forget)
		result.Gone = result.Err == nil
	}
	if !atWork {
		r.done()
	}
	return result
}

func (r *removal) ended(p *loop.Pass) bool {
	for _, address := range r.dependents {
		if in := loop.ObserveCurrent[resource.TaskState](p, address); in.Defined && (in.Value == nil || !in.Value.Ended) {
			return false
		}
	}
	return !slices.ContainsFunc(r.leaving, func(def *task.Definition) bool {
		s := loop.ObserveCurrent[resource.TaskState](p, def.Task.Address).Value
		return s == nil || (!s.Ended && !s.Denied)
	})
}

// exclusively changes the graph, unless an Apply has put another removal in this one's place.
func (r *removal) exclusively(p *loop.Pass, change func() error) (err error) {
	p.Blocking(func() {
		g := r.graph
		g.changing.Lock()
		defer g.changing.Unlock()
		if g.removals[r.instance] == r {
			err = change()
		}
	})
	return err
}

// retire stores that the tasks have ended before any of their records goes. Otherwise the
// next engine could take a poststop task that it finds no record of for one that is due.
func (r *removal) retire() error {
	g := r.graph
	var inputs []loop.Address
	for _, def := range r.leaving {
		stored, err := g.env.Store.Keys(resource.OutputPrefix + string(def.Task.Address) + "/")
		if err != nil {
			return err
		}
		for _, key := range stored {
			inputs = append(inputs, loop.Address(key[len(resource.OutputPrefix):]))
		}
		for _, in := range def.Inputs {
			inputs = append(inputs, in.Address)
		}
	}
	writes := []store.Write{{Key: leavingPrefix + string(r.instance), Record: r.record.retired()}}
	if !r.stays {
		writes = append(writes, store.Write{Key: allocPrefix + string(r.instance)})
	}
	if err := g.env.Store.Apply(writes...); err != nil {
		return err
	}

	var specs []loop.Spec
	var tasks []loop.Address
	for _, def := range r.leaving {
		def.Task.Dir.Leave()
		if t := def.Task; !r.stays && t.Spec.Network != nil && t.Spec.Network.Name != "" {
			r.network, r.driver = t.Instance.AllocID, t.Spec.Driver
		}
		specs, tasks = append(specs, task.Retire(g.Tasks, def.Task.Address)), append(tasks, def.Task.Address)
	}
	slices.Sort(inputs)
	for _, address := range slices.Compact(inputs) {
		specs, r.retired = append(specs, g.retireInput(address, r.writers, nil)), append(r.retired, address)
	}
	g.Tasks.Expect(tasks)
	g.Loop.Amend(r.nodes, specs)
	g.Loop.Poke(r.neighbours...)
	r.leaving, r.nodes = nil, nil
	return nil
}

func (r *removal) forget() error {
	g := r.graph
	writes, last := []store.Write{{Key: leavingPrefix + string(r.instance)}}, len(g.removals) == 1
	if last {
		writes = append(writes, g.leftovers.writes...)
	}
	for _, address := range r.tasks() {
		if err := g.env.Files.DropSecrets(taskdir.Dir{Path: datadir.Task(g.config.DataDir, address)}); err != nil {
			g.env.Log.Warn("cannot delete the secrets of a task that was removed", "task", address, "error", err)
		}
	}
	if err := g.env.Store.Apply(writes...); err != nil {
		return err
	}
	for _, address := range r.tasks() {
		if g.vault.ForgetTask(address); g.config.OnForget != nil {
			g.config.OnForget(address)
		}
	}
	delete(g.removals, r.instance)
	if p := r.instance.Parts(); p.Launch != "" {
		g.forgetLaunch(p)
	}
	if last {
		var specs []loop.Spec
		if g.leftovers.without != nil {
			specs = g.leftovers.without()
		}
		g.Loop.Amend(g.leftovers.nodes, specs)
		g.leftovers = leftovers{}
	}
	return nil
}

// retireInput returns the node that removes an input which its task no longer has. Def is
// that task, if it stays.
func (g *Graph) retireInput(address loop.Address, writers map[string]loop.Address, def *task.Definition) loop.Spec {
	owner := address.Task()
	retired := &resource.Retired{
		Env: g.env, Address: address, Task: owner, Dir: taskdir.Dir{Path: datadir.Task(g.config.DataDir, owner)}, Writers: writers,
		Outdates: func(s *resource.TaskState) bool { return def == nil || def.Outdates(s) },
	}
	return loop.Spec{Address: address, Kind: address.Parts().Kind, Node: g.vault.Retire(address, g.artifacts.Retire(retired, g.Sockets.Retire(retired)))}
}
