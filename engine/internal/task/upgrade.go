package task

// migrate keeps a process of the first release from being restarted for no other reason
// than that its definition now resolves differently. Such a record has no environment.
func (n *node) migrate() {
	n.coverResources()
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
	launch.Resources = [4]int{}
	if launch.Config, _ = spec.Config(n.def.Schema); launch.digest() == proc.Spec {
		proc.Spec, n.dirty = n.def.digest(), true
	}
}

// coverResources updates the specs of a record from before resources were enforced. The
// task then gets its limits at its next start, and is not restarted or revived for them.
func (n *node) coverResources() {
	r := &n.record
	if n.def == nil || r.CoversResources {
		return
	}
	r.CoversResources, n.dirty = true, n.dirty || r.Process != nil
	if n.def.Task.Spec.Resources.IsZero() {
		return
	}
	launch := n.def.Launch()
	launch.Resources = [4]int{}
	without := launch.digest()
	if r.Process != nil && r.Process.Spec == without {
		r.Process.Spec = n.def.digest()
	}
	if r.FailedSpec == without {
		r.FailedSpec, n.dirty = n.def.digest(), true
	}
}
