package graph

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/graph/summary"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/sources/vault"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
)

// compiler builds one set of nodes. It reads the store, and gathers its writes.
type compiler struct {
	env     *resource.Env
	config  Config
	sup     *task.Supervisor
	vault   *vault.Vault
	jobs    Jobs
	initial bool

	kinds    []resource.Kind
	settings map[*jobspec.Task]*summary.Settings // by the task as it was loaded
	allocs   *allocator
	writers  map[string]loop.Address // of every file, by absolute path

	specs       []loop.Spec
	tasks       []loop.Address // the addresses of task nodes, retired ones too
	definitions []*task.Definition
	summaries   *summary.Builder
	writes      []store.Write
}

// compile builds the jobs' nodes, and nodes to retire what the store has of the
// jobs in scope and they no longer do.
func (c *compiler) compile(inScope func(job string) bool) (err error) {
	if c.allocs, err = loadAllocs(c.env, c.jobs.List, c.sup.Unrecorded()); err != nil {
		return err
	}
	c.writers, c.summaries = map[string]loop.Address{}, summary.NewBuilder(c.jobs.Files)
	c.kinds, c.settings = kinds(c.vault), map[*jobspec.Task]*summary.Settings{}
	c.addShared()
	for _, job := range c.jobs.List {
		if err := c.addJob(job); err != nil {
			return err
		}
	}
	c.addServices()
	if c.writes, err = c.summaries.Set.Writes(c.env.Store, inScope); err != nil {
		return err
	}
	c.writes = append(c.writes, c.allocs.writes(inScope)...)
	return c.retire(inScope)
}

func (c *compiler) addJob(job *jobspec.Job) error {
	first := len(c.definitions)
	for _, group := range job.Groups {
		for index := range group.Count {
			name := loop.InstanceAddress(job.Name, group.Name, index)
			a, err := c.allocs.get(name, group.Ports)
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			neighbours := new(taskdir.Group)
			for _, spec := range group.Tasks {
				t := &resource.Task{
					Address: name.TaskNamed(spec.Name), Job: job, Group: group, Writers: c.writers,
					Instance: jobspec.Instance{Index: index, AllocID: a.ID, Node: c.env.Node, Ports: a.Ports},
				}
				if err := c.addTask(t, spec, neighbours); err != nil {
					return fmt.Errorf("%s: %w", t.Address, err)
				}
			}
		}
	}
	task.Arrange(c.definitions[first:])
	return nil
}

// addTask completes t for one instance of spec, and adds it with its inputs.
func (c *compiler) addTask(t *resource.Task, spec *jobspec.Task, neighbours *taskdir.Group) (err error) {
	info := c.jobs.Drivers[spec.Driver]
	def := &task.Definition{
		Task: t, Schema: info.Schema, Container: info.Capabilities.Container,
		LogDir: datadir.Logs(c.config.DataDir, t.Address), Initial: c.initial,
	}
	t.Label, t.Dir = c.label(t, spec), taskdir.Dir{Path: datadir.Task(c.config.DataDir, t.Address)}
	in := &t.Instance
	if def.Container {
		in.TaskDir, in.SecretsDir, in.AllocDir = "/local", "/secrets", "/alloc"
	} else {
		in.TaskDir, in.SecretsDir, in.AllocDir = filepath.Join(t.Dir.Path, "local"), filepath.Join(t.Dir.Path, "secrets"), t.Dir.Alloc()
	}
	t.AsFirstReleased = asFirstReleased(t, spec)
	var diags jobspec.Diagnostics
	if t.Spec, diags = spec.Resolve(*in); !diags.HasErrors() {
		def.Config, diags = t.Spec.Config(info.Schema)
	}
	if diags.HasErrors() {
		return diags
	}
	if t.Owner, err = owner(t.Spec.User, info); err != nil {
		return err
	}
	if t.Login, err = task.Login(t.Spec.User, t.Dir.Path, info.Info); err != nil {
		return err
	}
	t.Runner = def
	t.Dir = neighbours.Join(t.Dir.Path, t.Owner, def.Container)

	c.vault.AddTask(t)
	declared := declare(c.kinds, t.Spec)
	def.Inputs = make([]resource.Input, len(declared))
	for i, d := range declared {
		def.Inputs[i] = newInput(c.env, t, d)
		c.specs = append(c.specs, def.Inputs[i].Spec)
		if err := c.claim(t, def.Inputs[i]); err != nil {
			return err
		}
	}
	c.addChecks(def)
	c.specs = append(c.specs, task.New(c.sup, def))
	c.summaries.AddTask(t.Address, c.settingsOf(t, spec, info.Schema), def.Inputs)
	c.tasks, c.definitions = append(c.tasks, t.Address), append(c.definitions, def)
	return nil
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
func (c *compiler) claim(t *resource.Task, in resource.Input) error {
	for _, path := range in.Paths {
		if other := c.writers[t.Dir.Abs(path)]; other != "" {
			return fmt.Errorf("%s and %s both write %s", other, in.Address, path)
		}
		c.writers[t.Dir.Abs(path)] = in.Address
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

func (c *compiler) label(t *resource.Task, spec *jobspec.Task) string {
	label := t.Group.Name + "/" + spec.Name
	if t.Group.Count > 1 {
		label = t.Address.Below(loop.Address(t.Job.Name))
	}
	if len(c.jobs.List) > 1 {
		label = t.Job.Name + "/" + label
	}
	return label
}

func (c *compiler) retire(inScope func(job string) bool) error {
	wanted := make(map[loop.Address]bool, len(c.specs))
	for _, s := range c.specs {
		wanted[s.Address] = true
	}
	unwanted := func(prefix string) ([]loop.Address, error) {
		keys, err := c.env.Store.Addresses(prefix)
		return slices.DeleteFunc(keys, func(address loop.Address) bool { return wanted[address] || !inScope(address.Job()) }), err
	}

	tasks, err := unwanted(task.RecordPrefix)
	if err != nil {
		return err
	}
	// One that has no record yet may be making it at this moment.
	for _, address := range c.sup.Known() {
		if !wanted[address] && !slices.Contains(tasks, address) && inScope(address.Job()) {
			tasks = append(tasks, address)
		}
	}
	for _, address := range tasks {
		c.specs, c.tasks = append(c.specs, task.Retire(c.sup, address)), append(c.tasks, address)
	}

	definitions := make(map[loop.Address]*task.Definition, len(c.definitions))
	for _, def := range c.definitions {
		definitions[def.Task.Address] = def
	}
	outputs, err := unwanted(resource.OutputPrefix)
	for _, address := range outputs {
		owner, kind := address.Task(), address.Parts().Kind
		if owner == "" {
			continue
		}
		def := definitions[owner]
		c.specs = append(c.specs, loop.Spec{Address: address, Kind: kind, Node: c.vault.Retire(address, &resource.Retired{
			Env: c.env, Address: address, Task: owner, Dir: taskdir.Dir{Path: datadir.Task(c.config.DataDir, owner)}, Writers: c.writers,
			Outdates: func(s *resource.TaskState) bool { return def == nil || def.Outdates(s) },
		})})
	}
	return err
}
