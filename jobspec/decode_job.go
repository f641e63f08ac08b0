package jobspec

import (
	"cmp"
	"time"

	"github.com/hashicorp/hcl/v2"
)

var (
	ruleGroupHasNoTasks           = NewRule("group-has-no-tasks", "Group has no tasks")
	ruleJobHasNoTasks             = NewRule("job-has-no-tasks", "Job has no tasks")
	ruleJobTooLarge               = NewRule("job-too-large", "Job too large")
	ruleMoreThanOneLeader         = NewRule("more-than-one-leader", "More than one leader")
	rulePortLabelUsedTwice        = NewRule("port-label-used-twice", "Port label used twice")
	ruleStaticPortUsedTwice       = NewRule("static-port-used-twice", "Static port used twice")
	ruleStaticPortWithCountAbove1 = NewRule("static-port-with-count-above-1", "Static port with count above 1")
	ruleTwoPortsForOneVariable    = NewRule("two-ports-for-one-variable", "Two ports for one variable")
)

// jobSource and groupSource are what tasks inherit.
type jobSource struct {
	*Job
	node  *node
	file  *file
	meta  *entries
	vault *node
}

type groupSource struct {
	*Group
	job     *jobSource
	node    *node // nil for the group of a task that is directly in the job
	meta    *entries
	ports   map[string]*node
	partial bool

	// Looked up once, as a group may have many tasks.
	restart, vault *node
	shutdownDelay  time.Duration
	connects       bool

	portTasks         map[string]string // the task in whose resources a port is, by label
	portVariables     map[string]*node  // ports by their labels as variables have them
	taskPortVariables map[string]bool   // TASK_LABEL likewise
}

func (l *loader) decoder(source *taskSource) *decoder {
	return &decoder{report: l.report, file: l.file, budget: l.budget, source: source}
}

func (l *loader) job(n *node) *Job {
	job := &Job{
		Name: n.word("id", n.label()), Namespace: n.word("namespace", "default"), Region: n.word("region", "global"),
		Type: Service, Dir: l.file.disk.dir, Range: n.rng,
	}
	l.checkName("job", job.Name, n.at("id"))
	for _, name := range []string{"region", "datacenters"} {
		if a := n.attr(name); a != nil && a.runtime {
			l.warnf(a.rng, RuleUnknownRuntimeVariable, "%s is read with the job, so a run-time variable in it stays as it is typed.", name)
		}
	}
	typ := n.word("type", "service")
	if typ == "batch" || typ == "sysbatch" {
		job.Type = Batch
	}
	if typ == "system" || typ == "sysbatch" {
		l.note(typ+" scheduling", n.at("type"))
	}
	source := &jobSource{Job: job, node: n, file: l.file, meta: newEntries(n.block("meta"), nil), vault: n.block("vault")}
	update := l.update(n.block("update"), Update{MaxParallel: 1, MinHealthyTime: time.Second, HealthyDeadline: 5 * time.Minute})

	groups, signers, instances := names{}, names{}, 0
	partial := n.partial
	for _, b := range n.blocks {
		switch b.name {
		case "signer":
			if s := l.signer(b); signers.declare(l.report, "signer", s.Name, b.rng) {
				job.Signers = append(job.Signers, s)
			}
		case "group", "task":
			g := l.group(source, b, update)
			partial = partial || g.partial
			if groups.declare(l.report, "group", g.Name, b.rng) {
				job.Groups = append(job.Groups, g.Group)
				instances += g.Count * len(g.Tasks)
			}
		}
	}
	if len(job.Groups) == 0 && len(job.Signers) == 0 && !partial {
		l.errorf(n.rng, ruleJobHasNoTasks, "The job %q needs a group with a task.", job.Name)
	}
	if instances > maxInstances {
		l.errorf(n.rng, ruleJobTooLarge, "The job has %d instances of tasks, and may have at most %d.", instances, maxInstances)
	}
	l.order(job, partial)
	return job
}

// group decodes a group block, or makes a group for a task block.
func (l *loader) group(job *jobSource, n *node, update Update) *groupSource {
	g := &groupSource{
		Group: &Group{Name: n.label(), Range: n.rng}, job: job,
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
	g.meta = newEntries(g.node.block("meta"), job.meta)
	g.restart, g.vault = g.node.block("restart"), cmp.Or(g.node.block("vault"), job.vault)
	g.shutdownDelay = g.node.duration("shutdown_delay", 0)
	g.connects = hasConnect(g.node)
	l.networks(g, g.node, tasks)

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
	l.groupServices(g)
	for _, t := range g.Tasks {
		l.checkRuntimeNames(t.source)
	}
	checkSharedWrites(l.report, g.Tasks, func(t *Task) []write { return t.source.writes })
	return g
}

// hasConnect reports whether Nomad would add a task to the group by itself.
func hasConnect(group *node) bool {
	for s := range group.all("service") {
		if s.block("connect") != nil {
			return true
		}
	}
	return false
}

func (l *loader) update(n *node, u Update) Update {
	u.MaxParallel = l.between(n, "max_parallel", u.MaxParallel, 0, unbounded)
	u.MinHealthyTime = n.duration("min_healthy_time", u.MinHealthyTime)
	u.HealthyDeadline = cmp.Or(n.duration("healthy_deadline", 0), u.HealthyDeadline)
	if u.HealthyDeadline <= u.MinHealthyTime {
		if n.has("healthy_deadline") {
			l.errorf(n.at("healthy_deadline"), ruleDurationTooShort, "healthy_deadline must be longer than min_healthy_time, which is %s.", formatDuration(u.MinHealthyTime))
		}
		u.HealthyDeadline += u.MinHealthyTime
	}
	switch n.word("health_check", "") {
	case "checks":
		u.IgnoreChecks = false
	case "task_states":
		u.IgnoreChecks = true
	case "manual":
		l.unsupported(`health_check = "manual"`, n.at("health_check"))
	}
	return u
}

// networks gathers the group's ports, also from its tasks' resources blocks.
func (l *loader) networks(g *groupSource, group *node, tasks []*node) {
	owners := []*node{group}
	for _, t := range tasks {
		owners = append(owners, t.block("resources"))
	}
	for i, owner := range owners {
		seen := names{}
		for network := range owner.all("network") {
			g.partial = g.partial || network.partial
			if mode := network.word("mode", "host"); mode != "host" {
				l.unsupported("network mode "+mode, network.at("mode"))
			}
			for _, b := range network.blocks {
				if b.name != "port" && b.name != "reserved_ports" || !seen.declare(l.report, "port", b.label(), b.rng) {
					continue
				}
				if other := g.ports[b.label()]; other != nil {
					l.refusef(b.rng, rulePortLabelUsedTwice, "Ports belong to the group, and %q is already declared at %s.", b.label(), place(other.rng))
					continue
				}
				l.addPort(g, b)
				if i > 0 {
					task := tasks[i-1].label()
					g.portTasks[b.label()], g.taskPortVariables[variableName(task+"_"+b.label())] = task, true
				}
			}
		}
	}
}

func (l *loader) addPort(g *groupSource, n *node) {
	// Nomad takes to = -1 for "the same as on the host".
	p := Port{Label: n.label(), Static: l.between(n, "static", 0, 0, 65535), To: max(0, l.between(n, "to", 0, -1, 65535))}
	if p.Static != 0 && g.Count > 1 {
		l.refusef(n.at("static"), ruleStaticPortWithCountAbove1, "All %d instances run on one host, where only one can have port %d. Leave out static, and use ${NOMAD_PORT_%s}.", g.Count, p.Static, p.Label)
	}
	g.Ports = append(g.Ports, p)
	g.ports[p.Label] = n
	name := variableName(p.Label)
	if other := g.portVariables[name]; other != nil {
		l.warnf(n.rng, ruleTwoPortsForOneVariable, "The environment has NOMAD_PORT_%s for only one of %q and %q (%s). Rename one.", name, p.Label, other.label(), place(other.rng))
	}
	g.portVariables[name] = n
}

// checkStaticPorts checks all jobs together, as they share one host.
func checkStaticPorts(jobs []*Job, r *report) {
	type owner struct {
		job   *Job
		group *Group
		at    hcl.Range
	}
	taken := map[int]owner{}
	for _, job := range jobs {
		for _, g := range job.Groups {
			if g.Count == 0 || len(g.Tasks) == 0 {
				continue
			}
			for _, p := range g.Ports {
				at := g.Tasks[0].source.group.ports[p.Label].at("static")
				switch first, dup := taken[p.Static]; {
				case p.Static == 0:
				case !dup:
					taken[p.Static] = owner{job, g, at}
				case first.group != g && (first.job == job || first.job.Name != job.Name):
					r.refusef(at, ruleStaticPortUsedTwice, "All groups run on one host, where the group %q has port %d already (%s).", first.group.Name, p.Static, place(first.at))
				}
			}
		}
	}
}
