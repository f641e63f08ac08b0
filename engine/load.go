package engine

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/host"
)

// ErrInvalid says that job files were refused. The [Report] says why.
var ErrInvalid = errors.New("the job files are not valid")

// Input is job files, and what it takes to read them.
type Input struct {
	Paths   []string
	Options jobspec.Options
	Drivers Drivers
}

// Report is what is wrong with some job files.
type Report struct {
	Diagnostics jobspec.Diagnostics

	// Files has the text that the diagnostics point into.
	Files map[string]*hcl.File
}

// WriteText writes the diagnostics for people.
func (r Report) WriteText(w io.Writer, _ bool) error {
	for _, d := range r.Diagnostics {
		if _, err := fmt.Fprintf(w, "%s: %s: %s: %s\n", d.Range, d.Severity, d.Summary, d.Detail); err != nil {
			return err
		}
	}
	return nil
}

// loadToRun reads and checks job files as validation does, and also refuses what
// validation only warns that this engine cannot do.
func loadToRun(ctx context.Context, in Input) (graph.Jobs, Report, error) {
	set, diags := jobspec.Load(in.Paths, in.Options)
	h := host.New(host.Config{Builtins: in.Drivers.Builtins, PluginDir: in.Drivers.PluginDir})
	defer h.Close()
	jobs := graph.Jobs{List: set.Jobs, Drivers: map[string]graph.DriverInfo{}}
	for _, job := range set.Jobs {
		for _, group := range job.Groups {
			for _, t := range group.Tasks {
				info, err := h.Info(ctx, t.Driver)
				if err != nil {
					diags = append(diags, jobspec.Diagnostic{Severity: jobspec.SeverityError, Summary: "Unusable driver", Detail: err.Error(), Range: t.DriverRange})
					continue
				}
				schema := jobspec.Schema{Type: objectType(info.Options), Unsupported: info.Unsupported}
				jobs.Drivers[t.Driver] = graph.DriverInfo{Info: info, Schema: schema}
				_, more := t.Config(schema)
				diags = append(diags, more...)
			}
		}
	}
	for i, d := range diags {
		if d.BlocksRun {
			diags[i].Severity = jobspec.SeverityError
		}
	}
	report := Report{Diagnostics: diags, Files: set.Files}
	if diags.HasErrors() {
		return jobs, report, ErrInvalid
	}
	return jobs, report, nil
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
