package jobspec

import (
	"time"

	"github.com/hashicorp/hcl/v2"
)

// Group is a set of tasks that run together, Count times over.
type Group struct {
	Name   string // with its slashes escaped
	Label  string // as written
	Count  int
	Ports  []Port
	Update Update
	Tasks  []*Task
	Range  hcl.Range

	// Reschedule is nil unless the group or its job has that block.
	Reschedule *Reschedule
}

var groupSchema = &blockSchema{
	label: labelRequired,
	args:  "count:number shutdown_delay:duration ~max_client_disconnect:duration ~prevent_reschedule_on_lost:bool ~stop_after_client_disconnect:duration !max_run_duration:duration",
	blocks: []nested{
		{"task*", taskSchema}, {"meta", stringsSchema}, {"network*", networkSchema}, {"restart", restartSchema},
		{"service*", serviceSchema}, {"update", updateSchema},
		{"~affinity*", affinitySchema}, {"~constraint*", constraintSchema}, {"~consul", consulSchema}, {"~disconnect", disconnectSchema},
		{"~ephemeral_disk", ephemeralDiskSchema}, {"~migrate", migrateSchema}, {"reschedule", rescheduleSchema}, {"~scaling", scalingSchema},
		{"~spread*", spreadSchema},
		{"volume*", volumeSchema},
	},
	inputs: inheritedInputs,
}

// groupSource is what a group was decoded from, and what its tasks inherit.
type groupSource struct {
	*Group
	job     *jobSource
	node    *node // nil for the group of a task that is directly in the job
	meta    *entries
	ports   map[string]*node
	volumes map[string]*node
	network *node // the block that asks for more than ports, if one does
	partial bool

	// Looked up once, as a group may have many tasks.
	restart       *node
	inputs        []*node
	shutdownDelay time.Duration
	connects      bool

	portTasks         map[string]string    // the task in whose resources a port is, by label
	portVariables     map[string]*node     // ports by their labels as variables have them
	taskPortVariables map[string]bool      // TASK_LABEL likewise
	swapped           map[[2]string]string // by task and label; see network_labels.go
}

var (
	ruleGroupHasNoTasks   = NewRule("group-has-no-tasks", "Group has no tasks")
	ruleMoreThanOneLeader = NewRule("more-than-one-leader", "More than one leader")
)

// group decodes a group block, or makes a group for a task block.
func (l *loader) group(job *jobSource, n *node, update Update) *groupSource {
	g := &groupSource{
		Group: &Group{Name: escapeSlashes(n.label()), Label: n.label(), Range: n.rng}, job: job,
		ports: map[string]*node{}, portTasks: map[string]string{}, portVariables: map[string]*node{}, taskPortVariables: map[string]bool{},
	}
	tasks := []*node{n}
	if n.name == "group" {
		g.node, g.partial, tasks = n, n.partial, nil
		for t := range n.all("task") {
			tasks = append(tasks, t)
		}
	}
	g.Count = l.between(g.node, "count", 1, 0, maxCount)
	g.Update = l.update(g.node.block("update"), update)
	g.Reschedule = l.reschedule(job.Type, job.node.block("reschedule"), g.node.block("reschedule"))
	g.meta = newEntries(g.node.block("meta"), job.meta)
	g.restart, g.inputs = g.node.block("restart"), inputsOf(g.node, job.inputs)
	g.shutdownDelay = g.node.duration("shutdown_delay", 0)
	g.connects = hasConnect(g.node)
	l.networks(g, g.node, tasks)
	l.volumes(g)

	seen := names{}
	var leader *Task
	for _, b := range tasks {
		t := l.task(g, b)
		if !seen.declare(l.report, "task", t.Name, b.rng) {
			continue
		}
		if t.Leader && leader != nil {
			l.errorf(b.at("leader"), ruleMoreThanOneLeader, "The task %q at %s already leads this group.", leader.Name, place(leader.Range))
		} else if t.Leader {
			leader = t
		}
		g.Tasks = append(g.Tasks, t)
	}
	if len(tasks) == 0 && !g.partial && !g.connects {
		l.errorf(n.rng, ruleGroupHasNoTasks, "The group %q needs a task.", g.Name)
	}
	l.checkLifecycles(g)
	l.groupServices(g)
	l.checkSharedNetwork(g)
	for _, t := range g.Tasks {
		l.checkRuntimeNames(t.source)
	}
	checkSharedWrites(l.report, g.Tasks, func(t *Task) []write { return t.source.claims.writes })
	return g
}
