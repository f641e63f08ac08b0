package validate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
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
			c.refused(t.task.Loaded, problems[i], func(option string) bool { return d.refusesFinalEntries(ctx, h, t, option) })
		}
	}
	return c.found
}

// refusesFinalEntries reports whether the driver still refuses a list once the entries that
// use run-time variables are left out.
func (d *Drivers) refusesFinalEntries(ctx context.Context, h *host.Host, t taskConfig, option string) bool {
	name := t.task.Spec.Driver
	loaded, _ := t.task.Loaded.Config(d.Found[name].Schema) // it fits the schema
	config := withFinalEntries(loaded, t.json, option)
	if config == nil {
		return false
	}
	problems, err := h.CheckConfigs(ctx, name, [][]byte{config})
	return err == nil && slices.ContainsFunc(problems[0], func(p driver.OptionError) bool { return p.Option == option })
}

// withFinalEntries returns the resolved config with only those entries of a list that needed
// no resolving. It returns nil if there are none.
func withFinalEntries(loaded, resolved []byte, option string) []byte {
	var before, config map[string]json.RawMessage
	var typed, entries []string
	if errors.Join(json.Unmarshal(loaded, &before), json.Unmarshal(resolved, &config)) != nil ||
		errors.Join(json.Unmarshal(before[option], &typed), json.Unmarshal(config[option], &entries)) != nil {
		return nil
	}
	entries = slices.DeleteFunc(entries, func(entry string) bool { return strings.Contains(entry, "${") || !slices.Contains(typed, entry) })
	if len(entries) == 0 {
		return nil
	}
	config[option], _ = json.Marshal(entries) // strings always encode
	encoded, _ := json.Marshal(config)
	return encoded
}

func (c *checker) refused(t *jobspec.Task, problems []driver.OptionError, inFinalEntries func(option string) bool) {
	for _, p := range problems {
		if at, final := t.ConfigOption(p.Option); final || inFinalEntries(p.Option) {
			c.errorf(at, ruleDriverRefusesValue, "%s: %s.", cmp.Or(p.Option, "config"), strings.TrimSuffix(p.Problem, "."))
		}
	}
}
