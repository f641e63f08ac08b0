package validate

import (
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/reconcile/reconcile/engine/internal/inspect/outline"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
)

// external checks what a task asks of a service that others start. Config is nil if it has errors.
func (c *checker) external(t *outline.Task, d Driver, config []byte) {
	name := t.Spec.Driver
	if d.Capabilities.External && task.OneShot(t.Group.Job, t.Spec) {
		c.errorf(t.Spec.DriverRange, ruleDriverCannotDoThis, "A task of the %s driver never ends by itself. Make it a main task of a service job, or a sidecar.", name)
	}
	need := func(action driver.Action, at hcl.Range) {
		if options := d.Lacks(action, config); config != nil && options != nil {
			c.errorf(at, ruleDriverCannotDoThis, "For a %s, the %s driver needs %s in config.", action, name, strings.Join(options, " or "))
		}
	}
	for _, b := range t.Blocks {
		if b.Change.Mode == jobspec.ModeReload && !d.Capabilities.External {
			c.errorf(b.Change.Range, ruleDriverCannotDoThis, "reload is for a systemd unit under the external driver. Use change_mode = \"signal\".")
		}
		need(driver.Action(b.Change.Mode), b.Change.Range)
		for _, confirm := range b.Confirms {
			if confirm.Restart {
				need(driver.ActionRestart, confirm.RestartRange)
			}
		}
	}
	for _, service := range t.Spec.Services {
		for _, check := range service.Checks {
			if check.RestartLimit > 0 {
				need(driver.ActionRestart, check.Range)
			}
		}
	}
}
