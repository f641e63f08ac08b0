package engine

import (
	"context"
	"errors"

	"github.com/hashicorp/hcl/v2"

	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/inspect/outline"
	"github.com/reconcile/reconcile/engine/internal/inspect/validate"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/host"
)

var ruleSensitiveValuesMasked = jobspec.NewRule("sensitive-values-masked", "Sensitive values masked")

// ErrInvalid says that job files were refused. The [Report] says why.
var ErrInvalid = errors.New("the job files are not valid")

// Input is job files, and what it takes to read them.
type Input struct {
	Paths   []string
	Options jobspec.Options
	Drivers Drivers

	// AllowUnknownDrivers leaves the options of a driver that is not installed
	// unchecked. A run and a plan need every driver, and ignore it.
	AllowUnknownDrivers bool

	// AllowUnsupported has [Validate] give only a warning for what a run would refuse.
	AllowUnsupported bool
}

// Validate reports every problem in job files, their templates and their drivers'
// options. It uses no network and no data directory.
func Validate(ctx context.Context, in Input) Report {
	l := load(ctx, in, 0)
	if !l.Diagnostics.HasErrors() {
		l.Diagnostics = append(l.Diagnostics, validate.Instances(l.groups, l.drivers)...)
	}
	l.Diagnostics = l.set.Screen(append(l.Diagnostics, jobspec.SkippedFolders(in.Paths)...))
	if !in.AllowUnsupported {
		l.refuseUnsupported()
	}
	return l.Report
}

// loaded is job files, read and checked.
type loaded struct {
	Report
	jobs    []*jobspec.Job
	groups  []*outline.Group
	drivers *validate.Drivers
}

// load outlines the instance of each group that has an index.
func load(ctx context.Context, in Input, index int) loaded {
	set, diags := jobspec.Load(in.Paths, in.Options)
	h := host.New(host.Config{Builtins: in.Drivers.Builtins, PluginDir: in.Drivers.PluginDir})
	defer h.Close()
	l := loaded{jobs: set.Jobs, drivers: validate.AskDrivers(ctx, h, set.Jobs)}
	l.drivers.AllowUnknown = in.AllowUnknownDrivers

	outliner := outline.Builder{Container: l.drivers.Container, Files: set.Files, Index: index}
	l.groups = outliner.Build(set.Jobs)
	diags = append(diags, validate.Jobs(l.groups, l.drivers, diags)...)
	l.Report = Report{Diagnostics: set.Screen(diags), Checked: set.Checked, Files: set.Files, set: set, sources: outliner.Sources()}
	return l
}

// masked outlines the jobs again, with a mask for each sensitive value that templates
// can see. It has a note if there is any.
func (l loaded) masked(index int) (groups []*outline.Group, notes jobspec.Diagnostics) {
	for _, g := range l.groups {
		for _, t := range g.Tasks {
			if notes == nil && len(t.Spec.Templates) > 0 && t.Spec.Masked() != t.Spec {
				notes = jobspec.Diagnostics{ruleSensitiveValuesMasked.Notef(hcl.Range{},
					"Templates see %s in place of each. To render with the values, pass --show-sensitive.", jobspec.Mask)}
			}
		}
	}
	return (&outline.Builder{Container: l.drivers.Container, Index: index, Masked: true}).Build(l.jobs), notes
}

// refuseUnsupported makes an error of each diagnostic that keeps a job from running.
func (r *Report) refuseUnsupported() {
	for i, d := range r.Diagnostics {
		if d.BlocksRun {
			r.Diagnostics[i].Severity = jobspec.SeverityError
		}
	}
}

// loadToRun reads and checks job files as validation does, and waives nothing. The jobs
// are fit to run once they have been through [Location.withSecret].
func loadToRun(ctx context.Context, in Input) (graph.Jobs, Report, error) {
	in.AllowUnknownDrivers = false
	l := load(ctx, in, 0)
	if l.refuseUnsupported(); l.Diagnostics.HasErrors() {
		return graph.Jobs{}, l.Report, ErrInvalid
	}
	jobs := graph.Jobs{List: l.jobs, Drivers: map[string]graph.DriverInfo{}, Files: l.Files}
	for name, d := range l.drivers.Found {
		jobs.Drivers[name] = graph.DriverInfo(d)
	}
	return jobs, l.Report, nil
}
