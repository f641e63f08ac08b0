package graph

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/graph/summary"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
)

// compiler builds one set of nodes. It reads the store, and gathers its writes.
type compiler struct {
	*Graph
	jobs    Jobs
	inScope func(job string) bool
	leaving map[loop.Address]leavingRecord // as stored, by instance

	// running has the tasks that have a process, or may be about to.
	running map[loop.Address]bool

	kinds    []resource.Kind
	settings map[*jobspec.Task]*summary.Settings // by the task as it was loaded
	configs  map[*jobspec.Task][]byte            // the same, where no run-time variable is in it
	allocs   *allocator
	files    *jobFiles
	folders  map[loop.Address]*taskdir.Group // by instance
	defined  map[loop.Address]*task.Definition

	// writers has every file of the staying tasks, by absolute path. leavingWriters adds the rest.
	writers, leavingWriters map[string]loop.Address

	specs       []loop.Spec
	tasks       []loop.Address     // the addresses of task nodes, retired ones too
	definitions []*task.Definition // those that stay, and then those that leave
	staying     int
	removals    []*removal
	leftovers   leftovers
	summaries   *summary.Builder
	writes      []store.Write
	warnings    []event.Event
	launching   launching
}

// begin makes the compiler ready to add jobs.
func (c *compiler) begin() (err error) {
	if c.allocs, err = loadAllocs(c.env, c.jobs.List, c.Tasks.Unrecorded()); err != nil {
		return err
	}
	c.writers, c.summaries = map[string]loop.Address{}, summary.NewBuilder(c.jobs.Files)
	c.kinds, c.settings = kinds(c.vault, c.Sockets, c.artifacts), map[*jobspec.Task]*summary.Settings{}
	c.configs = map[*jobspec.Task][]byte{}
	c.folders, c.defined = map[loop.Address]*taskdir.Group{}, map[loop.Address]*task.Definition{}
	return nil
}

// compile builds the jobs' nodes, and those of the tasks that have left the jobs in scope.
func (c *compiler) compile() (err error) {
	if err := c.begin(); err != nil {
		return err
	}
	for _, job := range c.jobs.List {
		if job.RunsInLaunches() {
			continue
		}
		if err := c.addJob(job, nil, task.NotDismissed); err != nil {
			return err
		}
	}

	// After the tasks, as resolving one may read more files.
	var unused []int
	if c.writes, unused, err = c.files.update(c.jobs, c.inScope); err != nil {
		return err
	}
	if unused, err = c.addLaunchers(unused); err != nil {
		return err
	}
	c.staying = len(c.definitions)
	needed, err := c.addLeaving()
	if err != nil {
		return err
	}
	c.dropJobFiles(unused, needed)
	task.Arrange(c.definitions)
	c.specs = append(c.sharedNodes(), c.specs...)
	c.addServices()
	c.specs = append(c.specs, c.artifacts.Sweeper(c.jobs.List)...)
	c.connectRemovals()
	summaries, err := c.summaries.Set.Writes(c.env.Store, c.inScope)
	if err != nil {
		return err
	}
	c.writes = slices.Concat(c.writes, summaries, c.allocs.writes(c.inScope))
	if err := c.noteIdleGroups(); err != nil {
		return err
	}
	return c.retireInputs()
}

// addJob adds the tasks of a job, or those of one launch of it.
func (c *compiler) addJob(job *jobspec.Job, launch *jobspec.Launch, leaving task.Dismissal) error {
	scope := job.Name
	if launch != nil {
		scope = loop.LaunchName(job.Name, launch.ID)
	}
	for _, group := range job.Groups {
		for index := range group.Count {
			name := loop.InstanceAddress(scope, group.Name, index)
			a, err := c.allocs.get(name, group.Ports)
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			for _, spec := range group.Tasks {
				t := &resource.Task{
					Address: name.TaskNamed(spec.Name), Job: job, Group: group, Spec: spec, Writers: c.writers,
					Instance: jobspec.Instance{Index: index, AllocID: a.ID, Node: c.env.Node, Ports: a.Ports, Launch: launch},
				}
				if err := c.addTask(&task.Definition{Task: t, Leaving: leaving}); err != nil {
					return fmt.Errorf("%s: %w", t.Address, err)
				}
			}
		}
	}
	return nil
}

// addTask adds a task that is in its job, with its inputs.
func (c *compiler) addTask(def *task.Definition) error {
	t, loaded := def.Task, def.Task.Spec
	info, err := c.driver(loaded.Driver)
	if err != nil {
		return err
	}
	if err := c.resolve(def, info); err != nil {
		return err
	}
	c.addInputs(def)
	for _, in := range def.Inputs {
		if err := claim(t, in); err != nil {
			return err
		}
	}
	c.addNodes(def)
	if t.Instance.Launch == nil {
		c.summaries.AddTask(t.Address, c.settingsOf(t, loaded, def.Schema), def.Inputs)
	}
	return nil
}

// resolve completes a definition, whose Spec is as it was loaded, for its instance.
func (c *compiler) resolve(def *task.Definition, info DriverInfo) (err error) {
	t, spec := def.Task, def.Task.Spec
	def.Schema, def.Container = info.Schema, info.Capabilities.Container
	t.Container, t.Confined = def.Container, info.Confined
	def.LogDir, def.Initial = datadir.Logs(c.config.DataDir, t.Address), !c.applied
	t.Label, t.Dir, t.Runner = c.label(def), taskdir.Dir{Path: datadir.Task(c.config.DataDir, t.Address)}, def
	in := &t.Instance
	in.Address = c.config.Host.Address
	if def.Container {
		in.TaskDir, in.SecretsDir, in.AllocDir = "/local", "/secrets", "/alloc"
	} else {
		in.TaskDir, in.SecretsDir, in.AllocDir = filepath.Join(t.Dir.Path, "local"), filepath.Join(t.Dir.Path, "secrets"), t.Dir.Alloc()
	}
	t.AsFirstReleased = asFirstReleased(t, spec)
	var diags jobspec.Diagnostics
	if t.Spec, diags = spec.Resolve(*in); !diags.HasErrors() {
		def.Config, diags = c.configOf(t.Spec, spec, info.Schema)
	}
	if diags.HasErrors() {
		return diags
	}
	def.External = info.Capabilities.External
	def.CanRestart = info.Lacks(driver.ActionRestart, def.Config) == nil
	t.Dir.SecretsRoot = c.secretsRoot(spec.Driver, info)
	c.addVolumes(def)
	def.Limits = c.limits(t.Address, t.Spec.Resources)
	if t.Owner, err = owner(t.Spec.User, info); err != nil {
		return err
	}
	t.Login, err = task.Login(t.Spec.User, t.Dir.Path, info.Info)
	return err
}

// configOf returns a resolved task's options for its driver, which instances share if they can.
func (c *compiler) configOf(resolved, loaded *jobspec.Task, schema jobspec.Schema) ([]byte, jobspec.Diagnostics) {
	if config := c.configs[loaded]; config != nil {
		return config, nil
	}
	config, diags := resolved.Config(schema)
	if _, final := loaded.ConfigOption(""); final {
		c.configs[loaded] = config
	}
	return config, diags
}

// addInputs gives a resolved task its place beside the others of its instance, and its inputs.
func (c *compiler) addInputs(def *task.Definition) {
	t, instance := def.Task, def.Task.Address.Instance()
	if c.folders[instance] == nil {
		c.folders[instance] = new(taskdir.Group)
	}
	secrets := t.Dir.SecretsRoot
	t.Dir = c.folders[instance].Join(t.Dir.Path, t.Owner, def.Container)
	t.Dir.SecretsRoot = secrets
	c.vault.AddTask(t)
	declared := declare(c.kinds, t.Spec)
	def.Inputs = make([]resource.Input, len(declared))
	for i, d := range declared {
		def.Inputs[i] = newInput(c.env, t, d)
	}
}

func (c *compiler) addNodes(def *task.Definition) {
	for _, in := range def.Inputs {
		c.specs = append(c.specs, in.Spec)
	}
	c.addChecks(def)
	c.specs, c.definitions = append(c.specs, task.New(c.Tasks, def)), append(c.definitions, def)
	if c.defined[def.Task.Address] = def; def.Leaving == task.NotDismissed {
		c.tasks = append(c.tasks, def.Task.Address)
	}
}

// settingsOf describes a task once for all its instances.
func (c *compiler) settingsOf(t *resource.Task, loaded *jobspec.Task, schema jobspec.Schema) *summary.Settings {
	if c.settings[loaded] == nil {
		settings := c.summaries.Describe(summary.Task{Job: t.Job, Group: t.Group, Loaded: loaded, Schema: schema}, declare(c.kinds, loaded))
		describeServices(settings.Own, loaded)
		c.settings[loaded] = settings
	}
	return c.settings[loaded]
}

// claim records what an input writes. Paths made from run-time variables can
// collide in ways that validation could not see.
func claim(t *resource.Task, in resource.Input) error {
	for _, path := range in.Paths {
		if other := t.Writers[t.Dir.Abs(path)]; other != "" {
			return fmt.Errorf("%s and %s both write %s", other, in.Address, path)
		}
		t.Writers[t.Dir.Abs(path)] = in.Address
	}
	if in.EnvName != "" {
		if t.EnvWriters == nil {
			t.EnvWriters = map[string]loop.Address{}
		}
		t.EnvWriters[in.EnvName] = in.Address
	}
	return nil
}

// owner returns who owns a task's files.
func owner(user string, info DriverInfo) (taskdir.Owner, error) {
	user = cmp.Or(user, info.DefaultUser)
	if info.Capabilities.Container {
		return taskdir.ContainerOwner(user)
	}
	return taskdir.LookupOwner(user)
}

func (c *compiler) label(def *task.Definition) string {
	t := def.Task
	if t.Instance.Launch != nil {
		return string(t.Address)
	}
	label := t.Group.Name + "/" + t.Spec.Name
	if t.Group.Count > 1 || t.Instance.Index > 0 {
		label = t.Address.Below(loop.Address(t.Job.Name))
	}
	if len(c.jobs.List) != 1 || c.jobs.List[0].Name != t.Job.Name {
		label = t.Job.Name + "/" + label
	}
	return label
}

// retireInputs adds a node for each input that a task in scope has had, and no longer does.
func (c *compiler) retireInputs() error {
	stored, err := c.env.Store.Addresses(resource.OutputPrefix)
	if err != nil {
		return err
	}
	seen := make(map[loop.Address]bool, len(c.specs))
	for _, s := range c.specs {
		seen[s.Address] = true
	}
	removals := map[loop.Address]*removal{}
	for _, r := range c.removals {
		removals[r.instance] = r
	}
	// One that has no record yet may be making it at this moment.
	for _, address := range append(stored, c.inputs...) {
		if seen[address] || address.Task() == "" || !c.inScope(address.Job()) {
			continue
		}
		seen[address] = true
		def := c.defined[address.Task()]
		if def == nil || def.Leaving != task.NotDismissed {
			if def = nil; removals[address.Instance()] != nil {
				removals[address.Instance()].retired = append(removals[address.Instance()].retired, address)
			}
		}
		c.specs = append(c.specs, c.retireInput(address, c.writers, def))
	}
	return nil
}
