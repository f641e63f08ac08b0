package validate

import (
	"fmt"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/inspect/outline"
	"github.com/reconcile/reconcile/jobspec"
)

var ruleTooManyPorts = jobspec.NewRule("too-many-ports", "Too many ports")

// Instances checks what a run finds out as it makes every instance of each group, in
// outlines of instance 0 that have no errors.
func Instances(groups []*outline.Group, drivers *Drivers) (found jobspec.Diagnostics) {
	picked := 0
	for _, g := range groups {
		for _, t := range g.Tasks {
			found = append(found, firstFailure(t, drivers)...)
		}
		before := picked
		for _, p := range g.Spec.Ports {
			if p.Static == 0 {
				picked += g.Spec.Count
			}
		}
		if before <= graph.PortCount && picked > graph.PortCount {
			found = append(found, ruleTooManyPorts.Refusef(g.Spec.Range,
				"With this group the jobs need %d dynamic ports, and one host has %d.", picked, graph.PortCount))
		}
	}
	return found
}

// firstFailure returns the errors of the first instance of a task that has any.
func firstFailure(t *outline.Task, drivers *Drivers) jobspec.Diagnostics {
	d, known := drivers.Found[t.Spec.Driver]
	in := t.Instance
	for in.Index = 1; in.Index < t.Group.Spec.Count; in.Index++ {
		resolved, diags := t.Loaded.Resolve(in)
		if known && !diags.HasErrors() {
			_, diags = resolved.Config(d.Schema)
		}
		if diags.HasErrors() {
			diags = slices.DeleteFunc(diags, func(d jobspec.Diagnostic) bool { return d.Severity != jobspec.SeverityError })
			for i := range diags {
				diags[i].Detail += fmt.Sprintf(" That is so for instance %d.", in.Index)
			}
			return diags
		}
	}
	return nil
}
