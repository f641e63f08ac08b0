package jobspec

import "github.com/hashicorp/hcl/v2"

var ruleChangeModeNeverActs = NewRule("change-mode-never-acts", "change_mode never acts")

// checkRerun refuses rerun on a task that cannot run again, and warns of a change_mode
// that comes to nothing for want of it.
func (l *loader) checkRerun(typ Type, t *Task) {
	n := t.source.node
	switch ends := t.Lifecycle.endsByItself(typ); {
	case t.Rerun && !ends:
		l.errorf(n.at("rerun"), ruleInvalidLifecycle, "rerun is for a task that ends: one of a batch job, or a prestart or poststart task that is no sidecar. This one keeps running, and its change_mode restarts it.")
	case t.Rerun && t.Lifecycle.Hook == Poststop:
		l.errorf(n.at("rerun"), ruleInvalidLifecycle, "A poststop task runs when its main tasks have ended, and never for a change.")
	case t.Rerun && t.Leader:
		l.errorf(n.at("rerun"), ruleInvalidLifecycle, "A leader cannot be run again: its end stops the other tasks of its group.")
	case t.Rerun:
		for _, b := range t.source.inputs {
			if mode, at := statedMode(b); mode == ModeSignal || mode == ModeScript {
				l.warnf(at, ruleChangeModeNeverActs, "A task with rerun gets no %s: a change runs it again. Write \"restart\".", mode)
			}
		}
	case ends && t.Lifecycle.Hook != Poststop:
		// A batch task may run for days, so a signal or script is of use to it, and so is the
		// restart that replaces a credential.
		for _, b := range n.blocks {
			if mode, at := statedMode(b); b.name == "template" && (mode == ModeRestart || (mode != Noop && t.Lifecycle.Hook != Main)) {
				l.warnf(at, ruleChangeModeNeverActs, "Once %q has ended, a change does not reach it. Add rerun = true to the task to have it run again.", t.Name)
			}
		}
	}
}

// statedMode returns the change_mode of a block in either spelling, and where it is written.
func statedMode(n *node) (Mode, hcl.Range) {
	name := "change_mode"
	if b := n.block(name); b != nil {
		n, name = b, "mode"
	}
	if mode := n.word(name, "noop"); mode != "noop" {
		return Mode(mode), n.at(name)
	}
	return Noop, hcl.Range{}
}
