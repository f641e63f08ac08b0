package jobspec

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

var ruleCheckHasNoPort = NewRule("check-has-no-port", "Check has no port")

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
		l.note("service registration in Consul", n.rng)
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

// addedByConnect reports whether Nomad may give the group a task or port of this name by itself.
func (g *groupSource) addedByConnect(name string) bool {
	return g.connects && strings.HasPrefix(name, "connect-")
}

// service decodes a service block. task is empty for one of the group.
func (d *decoder) service(g *groupSource, n *node, checks []*node, task string) *ServiceBlock {
	base := strings.TrimSuffix(g.job.Name+"-"+g.Name+"-"+task, "-")
	s := &ServiceBlock{
		Name:    cmp.Or(d.text(n, "name", forInputs), base),
		Port:    d.port(g, n, n),
		Address: d.text(n, "address", forInputs),
		Tags:    d.texts(n, "tags", forInputs),
		Range:   n.rng,
	}
	if a := n.attr("name"); a != nil && a.runtime {
		if task == "" && strings.Contains(s.Name, "${TASK}") {
			d.warnf(a.rng, RuleUnknownRuntimeVariable, "${TASK} is empty in the name of a group's service.")
		}
		// Nomad has these four for the names of services alone.
		s.Name = strings.NewReplacer("${JOB}", g.job.Name, "${TASKGROUP}", g.Name, "${TASK}", task, "${BASE}", base).Replace(s.Name)
	}
	if b := n.block("check_restart"); b != nil && n.block("check") == nil && !n.partial {
		d.warnf(b.rng, ruleSettingHasNoEffect, "check_restart needs a check in the same service.")
	}
	uses := map[string]int{}
	for _, b := range checks {
		c := d.check(g, n, b, s.Port)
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
func (d *decoder) port(g *groupSource, service, n *node) string {
	port := d.text(n, "port", forInputs)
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

func (d *decoder) check(g *groupSource, service, n *node, servicePort string) Check {
	c := Check{
		Type:                   CheckType(n.word("type", string(CheckTCP))),
		Port:                   cmp.Or(d.port(g, service, n), servicePort),
		Interval:               d.atLeast(n, "interval", 10*time.Second, time.Millisecond),
		Timeout:                d.atLeast(n, "timeout", 2*time.Second, time.Millisecond),
		SuccessBeforePassing:   d.between(n, "success_before_passing", 0, 0, unbounded),
		FailuresBeforeCritical: d.between(n, "failures_before_critical", 0, 0, unbounded),
		RestartGrace:           time.Second,
		Range:                  n.rng,
	}
	c.Name = cmp.Or(d.text(n, "name", forInputs), string(c.Type))
	for _, b := range []*node{service.block("check_restart"), n.block("check_restart")} {
		c.RestartLimit = d.between(b, "limit", c.RestartLimit, 0, unbounded)
		c.RestartGrace = b.duration("grace", c.RestartGrace)
		c.IgnoreWarnings = b.flag("ignore_warnings", c.IgnoreWarnings)
	}
	if !n.attr("type").usable() {
		return c
	}
	d.checkApplies(n, c.Type)
	switch c.Type {
	case CheckHTTP:
		d.httpCheck(n, &c)
	case CheckScript:
		c.Command, c.Args = d.text(n, "command", forInputs), d.texts(n, "args", forInputs)
		if !n.has("command") {
			d.errorf(n.rng, ruleMissingArgument, "A script check needs \"command\".")
		}
	case CheckTCP:
	default:
		d.unsupported(string(c.Type)+" check", n.at("type"))
		c.Type = CheckTCP
	}
	if c.Type != CheckScript && !n.has("port") && !service.has("port") {
		// Nomad lets this through for a group's service, and the check then never passes.
		d.refusef(n.rng, ruleCheckHasNoPort, "A check of type %s needs a port, of its own or of its service.", c.Type)
	}
	return c
}

// checkApplies warns of the settings that are for another type of check.
func (d *decoder) checkApplies(n *node, typ CheckType) {
	only := func(applies bool, what string, names ...string) {
		for _, name := range names {
			if a := n.attr(name); !applies && a.usable() && !isZero(a.value) {
				d.warnf(a.nameRange, ruleSettingHasNoEffect, "%s is used only by %s.", name, what)
			} else if b := n.block(name); !applies && b != nil {
				d.warnf(b.rng, ruleSettingHasNoEffect, "%s is used only by %s.", name, what)
			}
		}
	}
	if typ != CheckHTTP && typ != CheckTCP && typ != CheckScript {
		return // refused as a whole
	}
	only(typ == CheckHTTP, "an http check", "method", "path", "body", "header")
	only(typ == CheckHTTP || strings.EqualFold(n.word("protocol", ""), string(typ)), "an http check", "protocol")
	only(typ == CheckHTTP && !strings.EqualFold(n.word("protocol", "http"), "http"), `an http check with protocol = "https"`, "tls_server_name", "tls_skip_verify")
	only(typ == CheckScript, "a script check", "command", "args")
	only(typ != CheckScript, "http and tcp checks", "port")
}

func (d *decoder) httpCheck(n *node, c *Check) {
	if protocol, err := choose(n.word("protocol", "http"), []string{"http", "https"}); err != nil {
		d.errorf(n.at("protocol"), ruleInvalidValue, "protocol: %s", clause(err))
	} else {
		c.Protocol = protocol.AsString()
	}
	c.Method = strings.ToUpper(cmp.Or(d.text(n, "method", forInputs), "GET"))
	if c.Path = d.text(n, "path", forInputs); !strings.HasPrefix(c.Path, "/") {
		c.Path = "/" + c.Path
	}
	c.Body = d.text(n, "body", forInputs)
	c.TLSServerName = d.text(n, "tls_server_name", forInputs)
	c.TLSSkipVerify = n.flag("tls_skip_verify", false)
	for b := range n.all("header") {
		if c.Header == nil {
			c.Header = map[string][]string{}
		}
		for _, a := range b.attrs {
			if v, ok := d.value(a, forInputs); ok {
				c.Header[a.name] = append(c.Header[a.name], stringsOf(v)...)
			}
		}
	}
}
