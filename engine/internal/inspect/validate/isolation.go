package validate

import (
	"encoding/json"

	"github.com/reconcile/reconcile/engine/internal/inspect/outline"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
)

var (
	ruleLimitsNotEnforced   = jobspec.NewRule("limits-not-enforced", "Limits not enforced")
	rulePublishedOnLoopback = jobspec.NewRule("published-on-loopback", "Published on loopback")
)

// isolation checks a task's volumes, network and limits against its driver.
func (c *checker) isolation(t *outline.Task, can driver.Capabilities) {
	spec, first := t.Spec, t.Group.Tasks[0].Spec
	if len(spec.VolumeMounts) > 0 && !can.Mounts {
		c.add(ruleDriverCannotDoThis.Refusef(spec.VolumeMounts[0].Range, "The %s driver cannot mount volumes. Use exec, docker or podman.", spec.Driver))
	}
	switch n := spec.Network; {
	case n == nil:
	case !can.Network && n.Name == "":
		c.add(ruleDriverCannotDoThis.Refusef(n.Range, "The %s driver cannot give the task %q DNS settings. Use docker or podman.", spec.Driver, spec.Name))
	case !can.Network:
		c.add(ruleDriverCannotDoThis.Refusef(n.Range, "The %s driver cannot put the task %q in a network of its group. Use docker or podman, or mode = \"host\".", spec.Driver, spec.Name))
	case n.Name != "" && spec.Driver != first.Driver:
		c.add(ruleDriverCannotDoThis.Refusef(spec.DriverRange, "The tasks that share a network need one driver, and %q has %s.", first.Name, first.Driver))
	}
	// A warning, as a task is no worse off than on a host that allows no limits.
	if !spec.Resources.IsZero() && !can.Limits {
		c.warnf(spec.Resources.Range, ruleLimitsNotEnforced, "The %s driver does not enforce resources, so the task runs with no limits.", spec.Driver)
	}
}

// Loopback notes, once for each job, that only this host reaches its containers' ports.
func (d *Drivers) Loopback() (found jobspec.Diagnostics) {
	noted := map[*jobspec.Job]bool{}
	for _, c := range d.configs {
		if g := c.task.Group; !noted[g.Job] && d.Container(c.task.Spec.Driver) && c.publishes() {
			noted[g.Job] = true
			found = append(found, rulePublishedOnLoopback.Notef(c.task.Spec.DriverRange,
				"The ports are published on 127.0.0.1, where other hosts and containers cannot reach them. To change that, pass --advertise IP to run and validate."))
		}
	}
	return found
}

// publishes reports whether a container's ports are published on the engine's address.
func (c taskConfig) publishes() bool {
	var options struct {
		Ports          []string       `json:"ports"`
		PortMap        map[string]int `json:"port_map"`
		PublishAddress string         `json:"publish_address"`
		NetworkMode    string         `json:"network_mode"`
	}
	if json.Unmarshal(c.json, &options) != nil || options.PublishAddress != "" || options.NetworkMode == "host" {
		return false
	}
	n := c.task.Spec.Network
	return len(options.Ports)+len(options.PortMap) > 0 || n != nil && n.Name != "" && len(c.task.Group.Spec.Ports) > 0
}
