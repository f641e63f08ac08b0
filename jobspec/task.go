package jobspec

import (
	"slices"
	"time"

	"github.com/hashicorp/hcl/v2"
)

// Task is one task block.
type Task struct {
	Name   string
	Driver string
	User   string
	Leader bool

	Env  map[string]string // the env block alone; see Environ
	Meta map[string]string // of the job, the group and the task, merged

	KillSignal    string // canonical, as "SIGTERM"; empty leaves the choice to the driver
	KillTimeout   time.Duration
	ShutdownDelay time.Duration
	InputTimeout  time.Duration

	Lifecycle Lifecycle
	Rerun     bool // it runs again after it has ended, when an input or its definition changes
	DependsOn []TaskRef
	Restart   *Restart // nil when neither the task nor its group has the block
	Logs      Logs

	Resources    Resources
	VolumeMounts []VolumeMount
	Network      *Network // nil if its group asks for no more than ports

	// These hold what [Blocks] returns for their types. A new block needs no field.
	// Identities includes vault_default when Vault needs it and it is not declared.
	Identities    []*Identity
	Certificates  []*Certificate
	CABundles     []*CABundle
	Templates     []*Template
	RegistryAuths []*RegistryAuth
	Vault         *Vault

	// Services holds the task's own and those of its group that fall to it: a
	// group's service falls to the task that it names, or else to each main task.
	Services []*ServiceBlock

	Range       hcl.Range
	DriverRange hcl.Range

	inputs   []any // pointers to the decoded input blocks
	source   *taskSource
	resolved *resolution // nil until Resolve
}

var taskSchema = &blockSchema{
	label:  labelRequired,
	args:   "+driver:name user leader:bool kill_signal:signal kill_timeout:duration shutdown_delay:duration input_timeout:duration depends_on:names rerun:bool !kind",
	public: "driver depends_on",
	blocks: []nested{
		{"config", anythingSchema}, {"env", stringsSchema}, {"meta", stringsSchema}, {"lifecycle", lifecycleSchema},
		{"logs", logsSchema}, {"restart", restartSchema}, {"service*", serviceSchema}, {"resources", resourcesSchema},
		{"~action*", actionSchema}, {"~affinity*", affinitySchema}, {"~constraint*", constraintSchema}, {"~consul", consulSchema},
		{"~scaling*", scalingSchema},
		{"!csi_plugin", csiPluginSchema}, {"!schedule", scheduleSchema},
		{"volume_mount*", volumeMountSchema},
	},
	inputs: allInputs,
}

// taskSource is what a task was decoded from, kept for resolving it.
type taskSource struct {
	loaded   *Task
	node     *node
	group    *groupSource
	env      *entries
	meta     *entries
	inputs   []*node         // its own and the inherited ones, in the order of decoding
	services []serviceSource // the group's that fall to the task
	claims   claims          // as far as they are known on loading

	runtimeInputs bool

	secretKeys map[string]map[string]bool // those that it refers to, by the secret's name
	secretEnv  map[string]bool            // whether each entry of env needs a secret block
}

func (l *loader) task(g *groupSource, n *node) *Task {
	t := &Task{
		Name:          n.label(),
		Driver:        n.word("driver", ""),
		Leader:        n.flag("leader", false),
		Rerun:         n.flag("rerun", false),
		KillSignal:    n.word("kill_signal", ""),
		KillTimeout:   n.duration("kill_timeout", 5*time.Second),
		ShutdownDelay: max(n.duration("shutdown_delay", 0), g.shutdownDelay),
		InputTimeout:  l.atLeast(n, "input_timeout", time.Minute, time.Millisecond),
		Lifecycle:     l.lifecycle(n.block("lifecycle")),
		Restart:       l.restart(g.job.Type, g.restart, n.block("restart")),
		Logs:          l.logs(n.block("logs")),
		Resources:     resources(n.block("resources")),
		Range:         n.rng,
		DriverRange:   n.at("driver"),
	}
	if t.Name == "alloc" {
		l.errorf(n.rng, ruleInvalidName, "A task cannot be named \"alloc\": that is the folder that the group's tasks share.")
	}

	s := &taskSource{
		loaded: t, node: n, group: g,
		env:    newEntries(n.block("env"), nil),
		meta:   newEntries(n.block("meta"), g.meta),
		inputs: inputsOf(n, g.inputs),
	}
	s.runtimeInputs = slices.ContainsFunc(s.inputs, func(b *node) bool { return b.runtime })
	t.source = s

	d := l.decoder(s)
	d.process(t)
	d.inputs(t)
	s.claims = d.claims
	t.Services = d.ownServices()
	l.checkRerun(g.job.Type, t)
	l.checkEnv(n.block("env"))
	l.checkConfigPorts(s)
	l.keepDataFiles(t.Templates)
	return t
}

// process fills in what the task's process is given.
func (d *decoder) process(t *Task) {
	t.User = d.text(d.source.node, "user", forInputs)
	t.Env = d.entries(d.source.env, forProcess)
	t.Meta = d.source.withDispatched(d.instance, d.entries(d.source.meta, forInputs))
	t.VolumeMounts, t.Network = d.volumeMounts(), d.groupNetwork()
}

// setInputs keeps the input blocks, and fills the fields that stand for some of them.
func (t *Task) setInputs(blocks []any) {
	t.inputs = blocks
	t.Identities, t.Certificates, t.CABundles = Blocks[Identity](t), Blocks[Certificate](t), Blocks[CABundle](t)
	t.Templates, t.RegistryAuths, t.Vault = Blocks[Template](t), Blocks[RegistryAuth](t), nil
	for _, v := range Blocks[Vault](t) {
		t.Vault = v
	}
}
