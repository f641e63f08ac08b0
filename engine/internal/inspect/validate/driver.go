package validate

import (
	"context"
	"errors"
	"strings"

	"github.com/zclconf/go-cty/cty"

	"github.com/reconcile/reconcile/engine/internal/inspect/outline"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/host"
)

var (
	ruleDriverCannotDoThis      = jobspec.NewRule("driver-cannot-do-this", "Driver cannot do this")
	ruleDriverOptionsNotChecked = jobspec.NewRule("driver-options-not-checked", "Driver options not checked")
	ruleUnknownDriver           = jobspec.NewRule("unknown-driver", "Unknown driver")
	ruleUnusableDriver          = jobspec.NewRule("unusable-driver", "Unusable driver")
)

// Drivers is what the drivers of some jobs say of themselves.
type Drivers struct {
	// Found has the drivers that answered, by name.
	Found map[string]Driver

	// AllowUnknown makes a driver that is not installed a note.
	AllowUnknown bool

	installed []string
	failed    map[string]error
	configs   []taskConfig
}

// Driver is one driver's description.
type Driver struct {
	driver.Info
	Schema jobspec.Schema
}

// AskDrivers asks each driver that the jobs name to describe itself.
func AskDrivers(ctx context.Context, h *host.Host, jobs []*jobspec.Job) *Drivers {
	d := &Drivers{Found: map[string]Driver{}, failed: map[string]error{}}
	for _, job := range jobs {
		for _, group := range job.Groups {
			for _, t := range group.Tasks {
				if _, found := d.Found[t.Driver]; found || t.Driver == "" || d.failed[t.Driver] != nil {
					continue
				}
				if info, err := h.Info(ctx, t.Driver); err != nil {
					d.failed[t.Driver] = err
				} else {
					d.Found[t.Driver] = Driver{info, jobspec.Schema{Type: objectType(info.Options), Unsupported: info.Unsupported}}
				}
			}
		}
	}
	if len(d.failed) > 0 {
		d.installed, _ = h.Names() // they only make a message more helpful
	}
	return d
}

// Container reports whether a driver is known to run its tasks in containers.
func (d *Drivers) Container(name string) bool { return d.Found[name].Capabilities.Container }

func (c *checker) driver(t *outline.Task, drivers *Drivers) {
	name, at := t.Spec.Driver, t.Spec.DriverRange
	d, found := drivers.Found[name]
	switch err := drivers.failed[name]; {
	case found:
		config := c.options(t, d)
		if config != nil {
			drivers.configs = append(drivers.configs, taskConfig{t, config})
		}
		c.capabilities(t, d.Capabilities)
		c.external(t, d, config)
		c.isolation(t, d.Capabilities)
	case err == nil: // the task names none, which loading has reported
	case !errors.Is(err, host.ErrNotFound):
		c.errorf(at, ruleUnusableDriver, "The %s driver could not be asked for its options: %v.", name, err)
	case drivers.AllowUnknown:
		c.add(ruleDriverOptionsNotChecked.Notef(at,
			"There is no driver %q here.%s", name, suggest(name, drivers.installed)))
	default:
		c.errorf(at, ruleUnknownDriver,
			"There is no driver %q.%s The drivers are: %s. Name the folder of a plugin with --plugin-dir, or validate without it with --allow-unknown-drivers.",
			name, suggest(name, drivers.installed), strings.Join(drivers.installed, ", "))
	}
}

// options returns the config block as JSON, if it fits the schema.
func (c *checker) options(t *outline.Task, d Driver) []byte {
	config, diags := t.Loaded.Config(d.Schema)
	if !diags.HasErrors() && t.Spec != t.Loaded && !c.broken[t.Spec.Range.Filename] {
		// Values that need run-time variables have a type only now.
		config, diags = t.Spec.Config(d.Schema)
	}
	c.add(diags...)
	return config
}

func (c *checker) capabilities(t *outline.Task, can driver.Capabilities) {
	for _, b := range t.Blocks {
		switch mode := b.Change.Mode; {
		case mode == jobspec.ModeSignal && !can.Signals:
			c.errorf(b.Change.Range, ruleDriverCannotDoThis, "The %s driver cannot send signals. Use change_mode = \"restart\".", t.Spec.Driver)
		case mode == jobspec.ModeScript && !can.Scripts:
			c.errorf(b.Change.Range, ruleDriverCannotDoThis, "The %s driver cannot run scripts. Use change_mode = \"restart\".", t.Spec.Driver)
		}
	}
	for _, b := range t.Blocks {
		// A warning, as a task that already has its file runs on.
		if b.Template != nil && b.Template.Verify != nil && can.Container && !can.Run {
			c.warnf(b.Range, ruleDriverCannotDoThis, "The %s driver cannot run a verify command, so this template will never be written. Upgrade the driver.", t.Spec.Driver)
		}
	}
	for _, service := range t.Spec.Services {
		for _, check := range service.Checks {
			if check.Type == jobspec.CheckScript && !can.Scripts {
				c.errorf(check.Range, ruleDriverCannotDoThis, "The %s driver cannot run scripts. Use an http or tcp check.", t.Spec.Driver)
			}
		}
	}
}

func objectType(options []driver.Option) cty.Type {
	attributes := map[string]cty.Type{}
	var optional []string
	for _, o := range options {
		if attributes[o.Name] = ctyType(o.Type); !o.Required {
			optional = append(optional, o.Name)
		}
	}
	return cty.ObjectWithOptionalAttrs(attributes, optional)
}

func ctyType(t driver.Type) cty.Type {
	switch t.Kind {
	case driver.Number:
		return cty.Number
	case driver.Bool:
		return cty.Bool
	case driver.List:
		return cty.List(ctyType(*t.Elem))
	case driver.Map:
		return cty.Map(ctyType(*t.Elem))
	case driver.Object:
		return objectType(t.Fields)
	}
	return cty.String
}
