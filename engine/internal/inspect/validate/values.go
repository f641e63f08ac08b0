package validate

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/inspect/outline"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/host"
)

var ruleDriverRefusesValue = jobspec.NewRule("driver-refuses-value", "Driver refuses a value")

// taskConfig is a config block that fits its driver's schema.
type taskConfig struct {
	task *outline.Task
	json []byte
}

// Values has each driver judge the values in the config blocks that [Jobs] found to fit
// its schema. A value that is final only when its task starts is left until then.
func (d *Drivers) Values(ctx context.Context, h *host.Host) jobspec.Diagnostics {
	c := checker{seen: map[jobspec.Diagnostic]bool{}}
	for _, name := range slices.Sorted(maps.Keys(d.Found)) {
		tasks := slices.DeleteFunc(slices.Clone(d.configs), func(t taskConfig) bool { return t.task.Spec.Driver != name })
		if len(tasks) == 0 {
			continue
		}
		configs := make([][]byte, len(tasks))
		for i, t := range tasks {
			configs[i] = t.json
		}
		problems, err := h.CheckConfigs(ctx, name, configs)
		if err != nil {
			c.errorf(tasks[0].task.Spec.DriverRange, ruleUnusableDriver, "The %s driver could not be asked to check its options: %v.", name, err)
			continue
		}
		for i, t := range tasks {
			c.refused(t.task.Loaded, problems[i])
		}
	}
	return c.found
}

func (c *checker) refused(t *jobspec.Task, problems []driver.OptionError) {
	for _, p := range problems {
		if at, final := t.ConfigOption(p.Option); final {
			c.errorf(at, ruleDriverRefusesValue, "%s: %s.", cmp.Or(p.Option, "config"), strings.TrimSuffix(p.Problem, "."))
		}
	}
}
