package jobspec

// Two tasks may each have a port of one label in their resources. Ports belong to the group,
// so there the later one is TASK_LABEL, which is also how Nomad shows it to other tasks.

// relabel returns a copy of a port block under the label that it has in the group, or nil
// if that is taken.
func (g *groupSource) relabel(port *node, task string) *node {
	label := task + "_" + port.label()
	if g.portTasks[port.label()] == "" || g.ports[label] != nil {
		return nil
	}
	if g.swapped == nil {
		g.swapped = map[[2]string]string{}
	}
	g.swapped[[2]string{task, port.label()}], g.swapped[[2]string{task, label}] = label, port.label()
	relabelled := *port
	relabelled.labels = []string{label}
	return &relabelled
}

// swap turns the label that a task has for a port into the group's, or the other way round.
func (g *groupSource) swap(task, label string) string {
	if other, ok := g.swapped[[2]string{task, label}]; ok {
		return other
	}
	return label
}

// PortLabel returns the label by which the task knows a port of its group.
func (t *Task) PortLabel(p Port) string {
	if t.source == nil {
		return p.Label
	}
	return t.source.group.swap(t.Name, p.Label)
}
