package jobspec

import (
	"slices"

	"github.com/hashicorp/hcl/v2"
)

// Hook places a task before or after its group's main tasks.
type Hook string

// The lifecycle hooks. A main task has none.
const (
	Main      Hook = ""
	Prestart  Hook = "prestart"
	Poststart Hook = "poststart"
	Poststop  Hook = "poststop"
)

// Lifecycle is a task's lifecycle block.
type Lifecycle struct {
	Hook    Hook
	Sidecar bool
}

var lifecycleSchema = &blockSchema{args: "hook:prestart|poststart|poststop sidecar:bool"}

func (l *loader) lifecycle(n *node) Lifecycle {
	c := Lifecycle{Hook: Hook(n.word("hook", "")), Sidecar: n.flag("sidecar", false)}
	if c.Sidecar && !n.has("hook") {
		l.warnf(n.at("sidecar"), ruleSettingHasNoEffect, "sidecar needs a hook. Without one this is a main task.")
		c.Sidecar = false
	}
	if c.Sidecar && c.Hook == Poststop {
		l.errorf(n.at("sidecar"), ruleInvalidLifecycle, "A poststop task cannot be a sidecar: it starts when the main tasks have ended, so nothing would stop it.")
	}
	return c
}

var (
	ruleGroupHasNoMainTask = NewRule("group-has-no-main-task", "Group has no main task")
	ruleInvalidLifecycle   = NewRule("invalid-lifecycle", "Invalid lifecycle")
)

// endsByItself reports whether a task of a job of the given type is meant to exit.
func (c Lifecycle) endsByItself(typ Type) bool { return !c.Sidecar && (c.Hook != Main || typ == Batch) }

// checkLifecycles refuses the roles that a task cannot play in its group, and warns of
// those that only come to nothing.
func (l *loader) checkLifecycles(g *groupSource) {
	hasMain := g.partial || slices.ContainsFunc(g.Tasks, func(t *Task) bool { return t.Lifecycle.Hook == Main })
	onlyPrestart := !slices.ContainsFunc(g.Tasks, func(t *Task) bool { return t.Lifecycle.Hook != Prestart })
	if !hasMain && onlyPrestart && len(g.Tasks) > 0 {
		l.warnf(g.Range, ruleGroupHasNoMainTask, "The group %q has only prestart tasks. They run, and nothing follows them.", g.Name)
	}
	for _, t := range g.Tasks {
		n, c := t.source.node, t.Lifecycle
		if !hasMain && c.Hook != Prestart {
			l.errorf(n.block("lifecycle").at("hook"), ruleGroupHasNoMainTask, "A %s task follows the main tasks of its group, and %q has none. A main task is one with no lifecycle block.", c.Hook, g.Name)
		}
		if t.Leader && hasMain && c.Hook == Prestart && !c.Sidecar {
			l.errorf(n.at("leader"), ruleInvalidLifecycle, "A prestart task cannot lead: the main tasks start when it has ended, and a leader's end stops them.")
		}
		if c.Hook != Poststop {
			continue
		}
		if t.Leader {
			l.warnf(n.at("leader"), ruleSettingHasNoEffect, "A poststop task leads nothing: the other tasks have ended before it starts.")
		}
		for _, b := range n.blocks {
			if b.word("change_mode", "") == string(ModeRestart) && slices.Contains(t.source.inputs, b) {
				l.warnf(b.at("change_mode"), ruleSettingHasNoEffect, "A poststop task is never restarted for a change.")
			}
		}
	}
}

// checkDependency refuses a depends_on of t that could never be met. The type is that of the target's job.
func (r *report) checkDependency(typ Type, t, target *Task, at hcl.Range) {
	g, theirs := t.source.group.Group, target.source.group.Group
	if theirs.Count == 0 && g.Count > 0 {
		r.warnf(at, ruleDependencyNeverRuns, "The group %q has count = 0.", theirs.Name)
	}
	mine := t.Lifecycle
	switch {
	case mine.Hook == Poststop:
		if g == theirs && !target.Lifecycle.endsByItself(typ) {
			r.errorf(at, ruleInvalidLifecycle, "A poststop task starts when %q has ended, so it cannot wait for it to be ready. It needs no depends_on to follow it.", target.Name)
		}
	case target.Lifecycle.Hook != Poststop:
	case g == theirs && mine.Hook != Poststart: // that is reported as a cycle
	case g == theirs && mine.Sidecar:
		r.errorf(at, ruleInvalidLifecycle, "A sidecar cannot wait for the poststop task %q, which starts when the sidecars have ended.", target.Name)
	case typ == Service && !slices.ContainsFunc(theirs.Tasks, func(o *Task) bool { return o.Leader && o.Lifecycle.endsByItself(typ) }):
		r.errorf(at, ruleInvalidLifecycle, "The poststop task %q runs only when its service has stopped, so this task would not start while the job runs.", target.Name)
	}
}
