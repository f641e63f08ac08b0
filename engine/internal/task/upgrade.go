package task

// migrate keeps a process of the first release from being restarted for no other reason
// than that its definition now resolves differently. Such a record has no environment.
func (n *node) migrate() {
	proc := n.record.Process
	if n.def == nil || proc == nil || proc.Environment != nil || proc.Spec == n.def.digest() {
		return
	}
	spec := n.def.Task.AsFirstReleased()
	if spec == nil {
		return
	}
	launch := n.def.Launch()
	launch.User, launch.Env, launch.Meta = spec.User, spec.Env, spec.Meta
	if launch.Config, _ = spec.Config(n.def.Schema); launch.digest() == proc.Spec {
		proc.Spec, n.dirty = n.def.digest(), true
	}
}
