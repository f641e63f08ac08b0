package jobspec

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

// ServiceBlock is a service block.
type ServiceBlock struct {
	Name    string
	Port    string // a port label or a number; may be empty
	Address string
	Tags    []string
	Checks  []Check
	Consul  *ConsulService // nil if its provider is nomad
	Range   hcl.Range
}

var serviceSchema = &blockSchema{
	args:   "name port address tags:texts task:fixed provider enable_tag_override:bool ~address_mode ~canary_tags:texts ~cluster ~kind ~on_update",
	public: "name",
	blocks: []nested{
		{"check*", checkSchema}, {"check_restart", checkRestartSchema},
		{"meta", stringsSchema}, {"tagged_addresses", stringsSchema}, {"weights", weightsSchema},
		{"~canary_meta", stringsSchema}, {"~identity", identitySchema},
		{"!connect", connectSchema},
	},
}

// serviceSource is a group's service as it falls to a task. A check that names
// a task falls to that task, so one block can be split among several.
type serviceSource struct {
	node   *node
	checks []*node
	loaded *ServiceBlock
}

func (d *decoder) ownServices() []*ServiceBlock {
	var all []*ServiceBlock
	for n := range d.source.node.all("service") {
		task, checks := d.source.loaded.Name, slices.Collect(n.all("check"))
		for _, b := range append([]*node{n}, checks...) {
			if b.word("task", task) != task {
				d.warnf(b.at("task"), ruleSettingHasNoEffect, "A service inside a task belongs to that task. Move it to the group to name another.")
			}
		}
		all = append(all, d.service(d.source.group, n, checks, task))
	}
	return all
}

// groupServices hands each of a group's services to its tasks.
func (l *loader) groupServices(g *groupSource) {
	byName := map[string]*Task{}
	var mains []*Task
	for _, t := range g.Tasks {
		if byName[t.Name] = t; t.Lifecycle.Hook == Main {
			mains = append(mains, t)
		}
	}
	named := func(n *node) *Task {
		name := n.word("task", "")
		if name != "" && byName[name] == nil && !g.partial && n.block("connect") == nil && !g.addedByConnect(name) {
			l.errorf(n.at("task"), ruleUnknownTask, "The group %q has no task %q.%s", g.Name, name, l.suggest(name, maps.Keys(byName)))
		}
		return byName[name]
	}
	for n := range g.node.all("service") {
		owners := mains
		if t := named(n); t != nil {
			owners = []*Task{t}
		}
		var common []*node
		var others []*Task
		own := map[*Task][]*node{}
		for check := range n.all("check") {
			if t := named(check); t == nil {
				common = append(common, check)
			} else if own[t] = append(own[t], check); len(own[t]) == 1 {
				others = append(others, t)
			}
		}
		give := func(t *Task, s serviceSource) {
			t.source.services, t.Services = append(t.source.services, s), append(t.Services, s.loaded)
		}
		source := func(checks []*node) serviceSource {
			return serviceSource{n, checks, l.decoder(nil).service(g, n, checks, "")}
		}
		shared := source(common)
		for _, t := range owners {
			if !l.budget.spend(elementSize*(1+len(common)), n.rng) {
				return
			}
			if checks := own[t]; checks != nil {
				give(t, source(slices.Concat(common, checks)))
				delete(own, t)
			} else {
				give(t, shared)
			}
		}
		for _, t := range others {
			if checks := own[t]; checks != nil {
				give(t, source(checks))
			}
		}
	}
}

func (d *decoder) services(t *Task) {
	s := d.source
	runtime := slices.ContainsFunc(s.services, func(g serviceSource) bool { return g.node.runtime })
	for n := range s.node.all("service") {
		runtime = runtime || n.runtime
	}
	if !runtime {
		return
	}
	t.Services = d.ownServices()
	for _, g := range s.services {
		service := g.loaded
		if g.node.runtime {
			service = d.service(s.group, g.node, g.checks, "")
		}
		t.Services = append(t.Services, service)
	}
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

// addedByConnect reports whether Nomad may give the group a task or port of this name by itself.
func (g *groupSource) addedByConnect(name string) bool {
	return g.connects && strings.HasPrefix(name, "connect-")
}

// service decodes a service block. task is empty for one of the group.
func (d *decoder) service(g *groupSource, n *node, checks []*node, task string) *ServiceBlock {
	base := strings.TrimSuffix(g.job.ID+"-"+g.Label+"-"+task, "-")
	s := &ServiceBlock{
		Name:    cmp.Or(d.text(n, "name", forInputs), base),
		Port:    d.port(g, task, n, n),
		Address: d.text(n, "address", forInputs),
		Tags:    d.texts(n, "tags", forInputs),
		Consul:  d.consulService(n),
		Range:   n.rng,
	}
	if a := n.attr("name"); a != nil && a.runtime {
		if task == "" && strings.Contains(s.Name, "${TASK}") {
			d.warnf(a.rng, RuleUnknownRuntimeVariable, "${TASK} is empty in the name of a group's service.")
		}
		// Nomad has these four for the names of services alone.
		s.Name = strings.NewReplacer("${JOB}", g.job.ID, "${TASKGROUP}", g.Label, "${TASK}", task, "${BASE}", base).Replace(s.Name)
	}
	if b := n.block("check_restart"); b != nil && n.block("check") == nil && !n.partial {
		d.warnf(b.rng, ruleSettingHasNoEffect, "check_restart needs a check in the same service.")
	}
	uses := map[string]int{}
	for _, b := range checks {
		c := d.check(g, task, n, b, s.Port)
		for name := c.Name; uses[c.Name] > 0; {
			uses[name]++
			c.Name = fmt.Sprintf("%s-%d", name, uses[name])
		}
		uses[c.Name]++
		s.Checks = append(s.Checks, c)
	}
	return s
}

// port reads the port of a service or of one of its checks.
func (d *decoder) port(g *groupSource, task string, service, n *node) string {
	port := g.swap(task, d.text(n, "port", forInputs))
	if port == "" || g.ports[port] != nil || d.pending(n, "port", port) || service.block("connect") != nil || g.addedByConnect(port) {
		return port
	}
	if number, err := strconv.Atoi(port); err != nil {
		g.checkPort(d.report, port, n.at("port"))
	} else if number < 1 || number > 65535 {
		d.errorf(n.at("port"), ruleNumberOutOfRange, "port must be a label, or from 1 to 65535.")
	}
	return port
}
