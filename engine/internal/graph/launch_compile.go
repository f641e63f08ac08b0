package graph

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/graph/launches"
	"github.com/reconcile/reconcile/engine/internal/graph/summary"
	"github.com/reconcile/reconcile/engine/internal/kinds/service"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
)

// launching is the launchers that one compile makes.
type launching struct {
	byJob map[string]*launcher

	// pinned is the jobs as the running launches have them.
	pinned []*jobspec.Job

	damaged []store.Write // deletions
}

// loadLaunchers returns a launcher for each job that the store has a history or a launch
// of. What is damaged is left out, with a warning and the write that deletes it.
func (c *compiler) loadLaunchers() error {
	c.launching.byJob = map[string]*launcher{}
	keys, err := c.env.Store.Keys(historyPrefix)
	if err != nil {
		return err
	}
	running, err := c.env.Store.Keys(launchPrefix)
	if err != nil {
		return err
	}
	for _, key := range append(keys, running...) {
		var history launches.History
		l := new(launch)
		job, isHistory := strings.CutPrefix(key, historyPrefix)
		if isHistory {
			_, err = c.env.Store.Get(key, &history)
		} else {
			job, _ = loop.SplitLaunchName(strings.TrimPrefix(key, launchPrefix))
			_, err = c.env.Store.Get(key, &l.launchRecord)
		}
		switch n := c.launcher(job); {
		case errors.Is(err, store.ErrDamaged):
			c.launching.damaged = append(c.launching.damaged, store.Write{Key: key})
			c.warnings = append(c.warnings, event.Event{Address: n.address(), Type: event.Warning, Reason: event.RecordDamaged, Form: "going on without a record of {address}: {error}", Err: err})
		case err != nil:
			return err
		case isHistory:
			n.history, n.stored = history, true
		default:
			n.running = append(n.running, l)
			slices.SortStableFunc(n.running, func(a, b *launch) int { return a.At.Compare(b.At) })
		}
	}
	return nil
}

func (c *compiler) launcher(job string) *launcher {
	if c.launching.byJob[job] == nil {
		c.launching.byJob[job] = &launcher{graph: c.Graph, name: job}
	}
	return c.launching.byJob[job]
}

// addLaunchers adds the launchers of the jobs in scope, and the tasks of their launches. It
// returns those of the unused job files that no launch needs either.
func (c *compiler) addLaunchers(unused []int) ([]int, error) {
	c.writes = append(c.writes, c.launching.damaged...)
	for _, job := range c.jobs.List {
		if job.RunsInLaunches() {
			n := c.launcher(job.Name)
			n.job, n.file = job, c.files.next.Files[job.Name]
			if err := c.describeLauncher(n); err != nil {
				return nil, err
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.launching.byJob)) {
		n := c.launching.byJob[name]
		unused = slices.DeleteFunc(unused, func(file int) bool {
			return slices.ContainsFunc(n.running, func(l *launch) bool { return l.File == file })
		})
		if c.inScope(name) {
			c.addLauncher(n)
		} else {
			delete(c.launching.byJob, name)
		}
	}
	return unused, nil
}

func (c *compiler) addLauncher(n *launcher) {
	var changed bool
	if n.job != nil {
		n.history, changed = n.history.Following(n.job.Periodic, c.env.Now())
	}
	n.running = slices.DeleteFunc(n.running, func(l *launch) bool {
		err := c.addLaunch(n, l)
		if err != nil {
			// As for a task that is leaving, no edit could mend this, so it refuses none.
			result := launches.Result{ID: l.ID, StartedAt: l.At, EndedAt: c.env.Now(), Outcome: launches.Failed, Failure: "it could not be restored"}
			n.history, changed = n.history.With(result), true
			c.writes = append(c.writes, store.Write{Key: launchKey(n.name, l.ID)})
			c.warnings = append(c.warnings, event.Event{
				Address: n.address(), Type: event.Failed, Reason: event.LaunchFailed, Label: loop.LaunchName(n.name, l.ID), Err: err,
				Form: "stopping {label}, which could not be restored: {error}",
			})
		}
		return err != nil
	})
	if changed || !n.stored {
		c.writes = append(c.writes, store.Write{Key: historyPrefix + n.name, Record: n.history})
	}
	c.specs = append(c.specs, n.spec())
}

// addLaunch adds all the tasks of a stored launch, or after an error none.
func (c *compiler) addLaunch(n *launcher, l *launch) error {
	job, err := c.job(l.File, n.name)
	if err != nil {
		return err
	}
	how := task.NotDismissed
	if c.files.next.Files[n.name] == 0 || l.Run != c.env.Run { // in a new run its tasks would start again
		how = task.WithInstance
	}
	specs, tasks, definitions := len(c.specs), len(c.tasks), len(c.definitions)
	if err := c.addJob(job, &l.Launch, how); err != nil {
		for _, def := range c.definitions[definitions:] {
			delete(c.defined, def.Task.Address)
			delete(c.folders, def.Task.Address.Instance())
		}
		c.specs, c.tasks, c.definitions = c.specs[:specs], c.tasks[:tasks], c.definitions[:definitions]
		return err
	}
	l.tasks, c.launching.pinned = slices.Clone(c.definitions[definitions:]), append(c.launching.pinned, job)
	for _, def := range l.tasks {
		if def.Leaving != task.NotDismissed {
			c.tasks = append(c.tasks, def.Task.Address)
		}
	}
	return nil
}

// describeLauncher writes down a job's settings for a plan, and checks now what would
// otherwise fail at its first launch.
func (c *compiler) describeLauncher(n *launcher) error {
	tasks := map[string]*summary.Settings{}
	for _, group := range n.job.Groups {
		for _, spec := range group.Tasks {
			info, name := c.jobs.Drivers[spec.Driver], group.Name+"/"+spec.Name
			if group.Count > 0 && !strings.Contains(spec.User, "${") {
				if _, err := owner(spec.User, info); err != nil {
					return fmt.Errorf("%s/%s: %w", n.name, name, err)
				}
			}
			tasks[name] = c.settingsOf(&resource.Task{Job: n.job, Group: group}, spec, info.Schema)
		}
	}
	c.summaries.AddLauncher(n.address(), n.job, tasks)
	return nil
}

// driver returns what a driver says of itself, or last did if only a launch still uses it.
func (c *compiler) driver(name string) (DriverInfo, error) {
	if info, ok := c.jobs.Drivers[name]; ok || c.files == nil {
		return info, nil
	}
	return c.files.driver(name)
}

// addLaunchServices adds the services of a new launch, and the roster that lists them
// beside all others.
func (c *compiler) addLaunchServices() {
	if !slices.ContainsFunc(c.definitions, func(def *task.Definition) bool { return len(def.Task.Spec.Services) > 0 }) {
		return
	}
	all := slices.Concat(c.lastTasks, c.definitions)
	for _, name := range slices.Sorted(maps.Keys(c.launchers)) {
		for _, l := range c.launchers[name].running {
			all = append(all, l.tasks...)
		}
	}
	for _, spec := range append(service.New(c.env, all), c.registrar.Nodes(all)...) {
		if owner := spec.Address.Task(); owner == "" || c.defined[owner] != nil {
			c.specs = append(c.specs, spec)
		}
	}
}

// connectLaunches tells the launches that were compiled of their nodes.
func (c *compiler) connectLaunches(launchers ...*launcher) {
	byName := map[string]*launch{}
	for _, n := range launchers {
		for _, l := range n.running {
			byName[loop.LaunchName(n.name, l.ID)] = l
		}
	}
	if len(byName) == 0 {
		return
	}
	for _, s := range c.specs {
		if l := byName[s.Address.Parts().Scope()]; l != nil {
			l.nodes = append(l.nodes, s.Address)
		}
	}
}

// replaceLaunchers makes a compile's launchers the graph's.
func (g *Graph) replaceLaunchers(c *compiler) {
	before, old, wanted := map[string]*launch{}, g.launchers, false
	for _, n := range g.launchers {
		for _, l := range n.running {
			before[launchKey(n.name, l.ID)] = l
			defer l.done()
		}
	}
	g.launchers, g.lastJobs = c.launching.byJob, c.jobs
	g.lastTasks = slices.DeleteFunc(slices.Clone(c.definitions), func(def *task.Definition) bool { return def.Task.Instance.Launch != nil })
	for _, n := range g.launchers {
		wanted = wanted || n.job != nil
		if was := old[n.name]; was != nil {
			n.told = was.told
		}
		for _, l := range n.running {
			key := launchKey(n.name, l.ID)
			if l.result, l.done = make(chan launches.Result, 1), g.Tasks.KeepBusy(); before[key] != nil {
				l.result = before[key].result
			}
			delete(before, key)
		}
	}
	for _, l := range before {
		l.result <- launches.Result{ID: l.ID, Outcome: launches.Failed, Failure: "a reload could not restore it"}
	}
	c.connectLaunches(slices.Collect(maps.Values(g.launchers))...)
	g.Tasks.StandBy(wanted)
}
