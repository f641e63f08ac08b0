package engine

import (
	"context"
	"errors"

	"github.com/reconcile/reconcile/engine/internal/check"
	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/outline"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/host"
)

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
}

// Validate reports every problem in job files, their templates and their drivers'
// options. It uses no network and no data directory.
func Validate(ctx context.Context, in Input) Report { return load(ctx, in, 0).Report }

// loaded is job files, read and checked.
type loaded struct {
	Report
	jobs    []*jobspec.Job
	groups  []*outline.Group
	drivers *check.Drivers
}

// load outlines the instance of each group that has an index.
func load(ctx context.Context, in Input, index int) loaded {
	set, diags := jobspec.Load(in.Paths, in.Options)
	h := host.New(host.Config{Builtins: in.Drivers.Builtins, PluginDir: in.Drivers.PluginDir})
	defer h.Close()
	l := loaded{jobs: set.Jobs, drivers: check.AskDrivers(ctx, h, set.Jobs)}
	l.drivers.AllowUnknown = in.AllowUnknownDrivers

	outliner := outline.Builder{Container: l.drivers.Container, Files: set.Files, Index: index}
	l.groups = outliner.Build(set.Jobs)
	diags = append(diags, check.Jobs(l.groups, l.drivers, diags)...)
	// A line of a variable file is likely to hold a secret, so none is shown.
	for _, name := range in.Options.VarFiles {
		delete(set.Files, name)
	}
	diags.Sort()
	l.Report = Report{Diagnostics: diags, Files: set.Files}
	return l
}

// loadToRun reads and checks job files as validation does, and also refuses what
// validation only warns that this engine cannot do.
func loadToRun(ctx context.Context, in Input) (graph.Jobs, Report, error) {
	in.AllowUnknownDrivers = false
	l := load(ctx, in, 0)
	for i, d := range l.Diagnostics {
		if d.BlocksRun {
			l.Diagnostics[i].Severity = jobspec.SeverityError
		}
	}
	if l.Diagnostics.HasErrors() {
		return graph.Jobs{}, l.Report, ErrInvalid
	}
	jobs := graph.Jobs{List: l.jobs, Drivers: map[string]graph.DriverInfo{}, Files: l.Files}
	for name, d := range l.drivers.Found {
		jobs.Drivers[name] = graph.DriverInfo(d)
	}
	return jobs, l.Report, nil
}
