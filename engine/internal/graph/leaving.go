package graph

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
)

// A task that its job no longer has is compiled as it last was, with Leaving set, and so
// stops as any other does. This file finds those tasks, and removal.go lets go of them.

// leavingPrefix is where the store keeps a leavingRecord, by the address of an instance.
const leavingPrefix = "leaving/"

// leavingRecord is the tasks that are leaving one instance, by name.
type leavingRecord map[string]leavingTask

// leavingTask says how to compile a task. One with no File only remains to be retired.
type leavingTask struct {
	File  int            `json:"file,omitempty"` // its number
	Alloc alloc          `json:"alloc,omitzero"`
	How   task.Dismissal `json:"how,omitempty"`
}

// retired returns the record as it is once its tasks need their definitions no more.
func (r leavingRecord) retired() leavingRecord {
	next := leavingRecord{}
	for name := range r {
		next[name] = leavingTask{}
	}
	return next
}

func (t leavingTask) equal(o leavingTask) bool {
	return t.File == o.File && t.How == o.How && t.Alloc.equal(o.Alloc)
}

func loadLeaving(s *store.Store) (map[loop.Address]leavingRecord, error) {
	instances, err := s.Addresses(leavingPrefix)
	records := make(map[loop.Address]leavingRecord, len(instances))
	for _, instance := range instances {
		record := leavingRecord{}
		if _, err := s.Get(leavingPrefix+string(instance), &record); errors.Is(err, store.ErrDamaged) {
			record = leavingRecord{}
		} else if err != nil {
			return nil, err
		}
		records[instance] = record
	}
	return records, err
}

// addLeaving adds the tasks that have left the jobs in scope, and a removal for each
// instance that has any. It returns the job files that leaving tasks still need.
func (c *compiler) addLeaving() (files map[int]bool, err error) {
	// One that has no record yet may be making it at this moment.
	known, err := c.env.Store.Addresses(task.RecordPrefix)
	if err != nil {
		return nil, err
	}
	records, files := map[loop.Address]leavingRecord{}, map[int]bool{}
	for instance, stored := range c.leaving {
		if c.inScope(instance.Job()) {
			records[instance] = leavingRecord{}
			maps.Copy(records[instance], stored)
			maps.DeleteFunc(records[instance], func(name string, _ leavingTask) bool { return c.defined[instance.TaskNamed(name)] != nil })
		}
	}
	fresh := map[loop.Address]bool{} // instances that lose a task by this edit
	for _, address := range append(known, c.Tasks.Known()...) {
		if c.defined[address] != nil {
			continue
		}
		instance, p := address.Instance(), address.Parts()
		if _, listed := records[instance][p.Task]; listed || !c.inScope(p.Job) {
			continue
		}
		if records[instance] == nil {
			records[instance] = leavingRecord{}
		}
		records[instance][p.Task], fresh[instance] = leavingTask{}, true
	}

	for _, instance := range slices.Sorted(maps.Keys(records)) {
		r := &removal{instance: instance, record: records[instance], stays: c.folders[instance] != nil}
		if fresh[instance] {
			c.recall(r)
		}
		if err := c.addRemoval(r); err != nil {
			return nil, err
		}
		for _, t := range r.record {
			files[t.File] = true
		}
	}
	return files, nil
}

// recall adds to a removal the tasks that its instance had until this edit, also those that
// have no record yet, as a poststop task has not.
func (c *compiler) recall(r *removal) {
	p := r.instance.Parts()
	// A store of the first release has no job files. If only the count fell, the new one will do.
	last := c.files.last.Files[p.Job]
	file := cmp.Or(last, c.files.next.Files[p.Job])
	if file == 0 || p.Launch != "" || last == c.files.next.Files[p.Job] {
		return
	}
	job, err := c.job(file, p.Job)
	if err != nil {
		c.cannotRecall(r, err)
		return
	}
	group := groupNamed(job, p.Group)
	if group == nil || (last != 0 && p.Index >= group.Count) {
		return
	}
	for _, t := range group.Tasks {
		if c.defined[r.instance.TaskNamed(t.Name)] == nil {
			r.record[t.Name] = leavingTask{File: file, Alloc: c.allocs.last(r.instance), How: task.WithInstance}
		}
	}
}

// job returns a job as a file has it, which is one being applied or one in the store.
func (c *compiler) job(file int, name string) (*jobspec.Job, error) {
	if i := slices.IndexFunc(c.jobs.List, func(job *jobspec.Job) bool { return job.Name == name }); i >= 0 && file == c.files.next.Files[name] {
		return c.jobs.List[i], nil
	}
	return c.files.job(file, name)
}

func groupNamed(job *jobspec.Job, name string) *jobspec.Group {
	if i := slices.IndexFunc(job.Groups, func(g *jobspec.Group) bool { return g.Name == name }); i >= 0 {
		return job.Groups[i]
	}
	return nil
}

// cannotRecall tells of tasks that go without their definitions. That refuses no edit, as
// the edit may be what takes out a task that can no longer be compiled.
func (c *compiler) cannotRecall(r *removal, err error) {
	c.warnings = append(c.warnings, event.Event{
		Address: r.instance, Type: event.Warning, Reason: event.NotInJob.Reason, Err: err,
		Form: "stopping what has left {address} at once, as its last definition cannot be used: {error}",
	})
}

// addRemoval compiles a removal's tasks if they have anything left to do.
func (c *compiler) addRemoval(r *removal) error {
	key := leavingPrefix + string(r.instance)
	if len(r.record) == 0 {
		c.writes = append(c.writes, store.Write{Key: key})
		return nil
	}
	tasks, failure := c.leavingTasks(r)
	busy, err := c.unfinished(tasks)
	if err != nil {
		return err
	}
	if busy && failure == nil {
		failure = c.addLeavingTasks(r, tasks)
	}
	if failure != nil {
		c.cannotRecall(r, failure)
	}
	if len(r.leaving) == 0 {
		r.record = r.record.retired()
	} else {
		c.allocs.keep(r.instance)
	}
	if !maps.EqualFunc(r.record, c.leaving[r.instance], leavingTask.equal) {
		c.writes = append(c.writes, store.Write{Key: key, Record: r.record})
	}
	for _, address := range r.tasks() {
		if c.tasks = append(c.tasks, address); c.defined[address] == nil {
			c.specs = append(c.specs, task.Retire(c.Tasks, address))
		}
	}
	c.removals = append(c.removals, r)
	return nil
}

// leavingTasks returns those of a removal's tasks that have a definition, with Spec as it was loaded.
func (c *compiler) leavingTasks(r *removal) (tasks []*task.Definition, err error) {
	p := r.instance.Parts()
	for _, name := range slices.Sorted(maps.Keys(r.record)) {
		left := r.record[name]
		if left.File == 0 {
			continue
		}
		if r.stays {
			left.How = task.Alone
			r.record[name] = left
		}
		job, err := c.job(left.File, p.Job)
		if err != nil {
			return nil, err
		}
		group, i := groupNamed(job, p.Group), -1
		if group != nil {
			i = slices.IndexFunc(group.Tasks, func(t *jobspec.Task) bool { return t.Name == name })
		}
		if i < 0 {
			return nil, errors.New("the stored job file no longer yields that task")
		}
		tasks = append(tasks, &task.Definition{Leaving: left.How, Task: &resource.Task{
			Address: r.instance.TaskNamed(name), Job: job, Group: group, Spec: group.Tasks[i],
			Instance: jobspec.Instance{Index: p.Index, AllocID: left.Alloc.ID, Node: c.env.Node, Ports: left.Alloc.Ports},
		}})
	}
	return tasks, nil
}

// unfinished reports whether any of an instance's leaving tasks runs or has yet to. If none
// does, their inputs are not worth renewing.
func (c *compiler) unfinished(tasks []*task.Definition) (bool, error) {
	var ran, cleanupDue bool
	for _, def := range tasks {
		if c.running[def.Task.Address] {
			return true, nil
		}
		p, err := c.Tasks.Progress(def.Task.Address)
		if err != nil || p.Starting {
			return p.Starting, err
		}
		hook := def.Task.Spec.Lifecycle.Hook
		ran = ran || (p.Started && hook == jobspec.Main)
		cleanupDue = cleanupDue || (!p.Ended && hook == jobspec.Poststop && def.Leaving == task.WithInstance)
	}
	return ran && cleanupDue, nil
}

// addLeavingTasks adds all of a removal's tasks, or after an error none.
func (c *compiler) addLeavingTasks(r *removal, tasks []*task.Definition) error {
	if c.leavingWriters == nil {
		// Staying tasks must not come to read from a node that is about to go.
		c.leavingWriters = maps.Clone(c.writers)
	}
	for _, def := range tasks {
		def.Task.Writers = c.leavingWriters
		info, err := c.files.driver(def.Task.Spec.Driver)
		if err == nil {
			err = c.resolve(def, info)
		}
		if err != nil {
			return err
		}
	}
	for _, def := range tasks {
		c.addInputs(def)
		// A file that another input now writes is that one's.
		def.Inputs = slices.DeleteFunc(def.Inputs, func(in resource.Input) bool { return claim(def.Task, in) != nil })
		c.addNodes(def)
	}
	r.leaving = tasks
	return nil
}

// dropJobFiles deletes the files that no job has, at once or when the last task has left.
func (c *compiler) dropJobFiles(unused []int, needed map[int]bool) {
	leftAlone := map[int]bool{}
	for instance, record := range c.leaving {
		for _, t := range record {
			leftAlone[t.File] = leftAlone[t.File] || !c.inScope(instance.Job())
		}
	}
	for _, file := range unused {
		switch write := (store.Write{Key: jobFileKey(file)}); {
		case leftAlone[file]:
		case needed[file]:
			c.leftovers.writes = append(c.leftovers.writes, write)
		default:
			c.writes = append(c.writes, write)
		}
	}
}

// connectRemovals tells each removal of the nodes around it.
func (c *compiler) connectRemovals() {
	if len(c.removals) == 0 {
		return
	}
	byInstance := map[loop.Address]*removal{}
	for _, r := range c.removals {
		r.graph, r.writers, byInstance[r.instance] = c.Graph, c.writers, r
	}
	for _, s := range c.specs {
		switch def, r := c.defined[s.Address.Task()], byInstance[s.Address.Instance()]; {
		case def == nil || r == nil:
		case def.Leaving != task.NotDismissed:
			r.nodes = append(r.nodes, s.Address)
		case slices.ContainsFunc(def.Inputs, func(in resource.Input) bool { return in.Address == s.Address }):
			r.neighbours = append(r.neighbours, s.Address)
		}
	}
	// Only a poststop task still has a start to wait for.
	waiting := map[[2]string][]loop.Address{} // by the job and group waited for
	for _, def := range c.definitions[c.staying:] {
		for _, ref := range def.Task.Spec.DependsOn {
			if t := def.Task; t.Spec.Lifecycle.Hook == jobspec.Poststop && (ref.Job != "" || ref.Group != t.Group.Name) {
				key := [2]string{cmp.Or(ref.Job, t.Job.Name), ref.Group}
				waiting[key] = append(waiting[key], t.Address)
			}
		}
	}
	for _, r := range c.removals {
		p := r.instance.Parts()
		r.dependents = waiting[[2]string{p.Job, p.Group}]
	}
}
