package jobspec

import (
	"cmp"
	"maps"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
)

// taskSource is what a task was decoded from, kept for resolving it.
type taskSource struct {
	loaded   *Task
	node     *node
	group    *groupSource
	env      *entries
	meta     *entries
	vault    *node
	services []serviceSource // the group's that fall to the task
	writes   []write

	runtimeInputs bool
}

func (l *loader) task(g *groupSource, n *node) *Task {
	t := &Task{
		Name:          n.label(),
		Driver:        n.word("driver", ""),
		Leader:        n.flag("leader", false),
		KillSignal:    n.word("kill_signal", ""),
		KillTimeout:   n.duration("kill_timeout", 5*time.Second),
		ShutdownDelay: max(n.duration("shutdown_delay", 0), g.shutdownDelay),
		InputTimeout:  l.atLeast(n, "input_timeout", time.Minute, time.Millisecond),
		Restart:       l.restart(g.job.Type, g.restart, n.block("restart")),
		Logs:          l.logs(n.block("logs")),
		Range:         n.rng,
		DriverRange:   n.at("driver"),
	}
	if t.Name == "alloc" {
		l.errorf(n.rng, ruleInvalidName, "A task cannot be named \"alloc\": that is the folder that the group's tasks share.")
	}
	lifecycle := n.block("lifecycle")
	t.Lifecycle = Lifecycle{Hook: Hook(lifecycle.word("hook", "")), Sidecar: lifecycle.flag("sidecar", false)}
	if t.Lifecycle.Sidecar && !lifecycle.has("hook") {
		l.warnf(lifecycle.at("sidecar"), ruleSettingHasNoEffect, "sidecar needs a hook. Without one this is a main task.")
		t.Lifecycle.Sidecar = false
	}

	s := &taskSource{
		loaded: t, node: n, group: g,
		env:   newEntries(n.block("env"), nil),
		meta:  newEntries(n.block("meta"), g.meta),
		vault: cmp.Or(n.block("vault"), g.vault),
	}
	s.runtimeInputs = s.vault != nil && s.vault.runtime
	for _, b := range n.blocks {
		s.runtimeInputs = s.runtimeInputs || b.runtime && b.name != "config" && b.name != "env" && b.name != "meta" && b.name != "service"
	}
	t.source = s

	d := l.decoder(s)
	d.process(t)
	d.inputs(t)
	s.writes = d.writes
	t.Services = d.ownServices()
	if len(t.Services) > 0 {
		l.note("service registration in Consul", t.Services[0].Range)
	}
	l.checkEnv(n.block("env"))
	l.checkConfigPorts(s)
	for _, tpl := range t.Templates {
		if path := tpl.dataFile(); path != "" && l.files[path] == nil {
			l.files[path] = &hcl.File{Bytes: []byte(tpl.Data), Body: hcl.EmptyBody()}
		}
	}
	return t
}

// process fills in what the task's process is given.
func (d *decoder) process(t *Task) {
	t.User = d.text(d.source.node, "user", forInputs)
	t.Env = d.entries(d.source.env, forProcess)
	t.Meta = d.entries(d.source.meta, forInputs)
}

func (l *loader) restart(typ Type, group, task *node) *Restart {
	if group == nil && task == nil {
		return nil
	}
	r := &Restart{Attempts: 2, Interval: 30 * time.Minute, Delay: 15 * time.Second, Fail: true}
	if typ == Batch {
		r.Attempts, r.Interval = 3, 24*time.Hour
	}
	for _, n := range []*node{group, task} {
		r.Attempts = l.between(n, "attempts", r.Attempts, 0, unbounded)
		r.Interval = l.atLeast(n, "interval", r.Interval, time.Millisecond)
		r.Delay = n.duration("delay", r.Delay)
		if mode := n.word("mode", ""); mode != "" {
			r.Fail = mode == "fail"
		}
	}
	return r
}

func (l *loader) logs(n *node) Logs {
	if n.has("enabled") && n.has("disabled") && n.flag("enabled", true) == n.flag("disabled", false) {
		l.warnf(n.at("enabled"), ruleSettingHasNoEffect, "enabled contradicts disabled, which holds.")
	}
	return Logs{
		MaxFiles:     l.between(n, "max_files", 10, 1, unbounded),
		MaxFileBytes: int64(l.between(n, "max_file_size", 10, 1, unbounded)) << 20,
		Disabled:     n.flag("disabled", !n.flag("enabled", true)),
	}
}

func (l *loader) checkEnv(n *node) {
	if n == nil {
		return
	}
	for _, a := range n.attrs {
		if a.name == "" || strings.ContainsAny(a.name, "=\x00") {
			l.errorf(a.nameRange, ruleInvalidName, "%q cannot be the name of an environment variable.", a.name)
		} else if a.usable() && strings.Contains(a.value.AsString(), "\x00") {
			l.errorf(a.rng, ruleInvalidValue, "%s: an environment variable cannot hold a NUL character.", a.name)
		}
	}
}

// checkConfigPorts checks the option by which container drivers refer to ports.
func (l *loader) checkConfigPorts(s *taskSource) {
	config := s.node.block("config")
	a := config.attr("ports")
	if driver := s.loaded.Driver; driver != "docker" && driver != "podman" || !a.usable() || a.runtime {
		return
	}
	if labels, err := typeNames.convert(a.value); err == nil {
		for i, label := range stringsOf(labels) {
			s.group.checkPort(l.report, label, config.itemAt("ports", i))
		}
	}
}

func (g *groupSource) checkPort(r *report, label string, at hcl.Range) {
	if g.ports[label] == nil && !g.partial {
		r.errorf(at, ruleUnknownPort, "The group %q has no port %q in a network block.%s", g.Name, label, r.suggest(label, maps.Keys(g.ports)))
	}
}

// entries is an env or meta block, over those that it inherits.
type entries struct {
	parent  *entries
	attrs   []*attr
	byName  map[string]*attr // under each name that a variable can have for it
	runtime bool
	loaded  map[string]string // shared by the tasks that add nothing to it
}

func newEntries(n *node, parent *entries) *entries {
	if n == nil {
		return parent
	}
	e := &entries{parent: parent, attrs: n.attrs, byName: make(map[string]*attr, len(n.attrs)), runtime: n.runtime || parent != nil && parent.runtime}
	if n.name == "meta" {
		for _, a := range n.attrs {
			e.byName[variableName(a.name)], e.byName[upperVariableName(a.name)] = a, a
			e.byName[dottedName(a.name)], e.byName[dottedName(strings.ToUpper(a.name))] = a, a
		}
	}
	for _, a := range n.attrs {
		e.byName[a.name] = a
	}
	return e
}

func (e *entries) find(name string) *attr {
	for ; e != nil; e = e.parent {
		if a := e.byName[name]; a != nil {
			return a
		}
	}
	return nil
}

func (d *decoder) entries(e *entries, as view) map[string]string {
	if e == nil {
		return nil
	}
	if e.loaded != nil && (d.instance == nil || !e.runtime) {
		return e.loaded
	}
	inherited := d.entries(e.parent, as)
	all := make(map[string]string, len(inherited)+len(e.attrs))
	if len(e.attrs) > 0 && !d.budget.spend(len(inherited)*elementSize, e.attrs[0].rng) {
		return all
	}
	maps.Copy(all, inherited)
	for _, a := range e.attrs {
		if v, ok := d.value(a, as); ok && as == forProcess {
			all[a.name] = d.resolved.unescape(d.verbatim(a, v).AsString())
		} else if ok {
			all[a.name] = v.AsString()
		}
	}
	if d.instance == nil {
		e.loaded = all
	}
	return all
}
