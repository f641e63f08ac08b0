// Package inspect reads job files and says what they are and what they would do, with
// no effect on anything: validate, graph, render and plan. A run loads its files here too.
package inspect

import (
	"context"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/inspect/draw"
	"github.com/reconcile/reconcile/engine/internal/inspect/outline"
	"github.com/reconcile/reconcile/engine/internal/inspect/validate"
	"github.com/reconcile/reconcile/engine/internal/state"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/host"
)

// Loaded is job files, read and checked.
type Loaded struct {
	Report api.Report
	Set    *jobspec.Set

	// Sources has the source files of templates, also those that are missing.
	Sources []string

	paths   []string
	groups  []*outline.Group
	drivers *validate.Drivers
}

// Checks says how job files are checked as they are loaded.
type Checks struct {
	// Index is the instance of each group that is outlined.
	Index int

	// AllowUnknownDrivers leaves the options of a driver that is not installed unchecked.
	AllowUnknownDrivers bool
}

// Load reads job files, and checks them with their templates and their drivers' options.
func Load(ctx context.Context, paths []string, options jobspec.Options, drivers host.Config, checks Checks) *Loaded {
	set, diags := jobspec.Load(paths, options)
	h := host.New(drivers)
	defer h.Close()
	l := &Loaded{Set: set, paths: paths, drivers: validate.AskDrivers(ctx, h, set.Jobs)}
	l.drivers.AllowUnknown = checks.AllowUnknownDrivers

	outliner := outline.Builder{Container: l.drivers.Container, Files: set.Files, Index: checks.Index}
	l.groups = outliner.Build(set.Jobs)
	diags = append(diags, validate.Jobs(l.groups, l.drivers, diags)...)
	diags = append(diags, l.drivers.Values(ctx, h)...)
	l.Report, l.Sources = api.Report{Diagnostics: set.Screen(diags), Checked: set.Checked, Files: set.Files}, outliner.Sources()
	return l
}

// CheckInstances adds to the report what is wrong with the other instances of each
// group, and the folders that were not searched for job files.
func (l *Loaded) CheckInstances() {
	diags := l.Report.Diagnostics
	if !diags.HasErrors() {
		diags = append(diags, validate.Instances(l.groups, l.drivers)...)
	}
	l.Report.Diagnostics = l.Set.Screen(append(diags, jobspec.SkippedFolders(l.paths)...))
}

// NoteLoopback adds to the report the jobs whose containers only this host can reach.
func (l *Loaded) NoteLoopback() {
	l.Report.Diagnostics = l.Set.Screen(append(l.Report.Diagnostics, l.drivers.Loopback()...))
}

// RefuseUnsupported makes an error of each diagnostic that keeps a job from running.
func (l *Loaded) RefuseUnsupported() {
	for i, d := range l.Report.Diagnostics {
		if d.BlocksRun {
			l.Report.Diagnostics[i].Severity = jobspec.SeverityError
		}
	}
}

// Err returns [api.ErrInvalid] if the report has an error.
func (l *Loaded) Err() error {
	if l.Report.Diagnostics.HasErrors() {
		return api.ErrInvalid
	}
	return nil
}

// IsExternal reports whether a driver's tasks stand for services that others start.
func (l *Loaded) IsExternal(driver string) bool { return l.drivers.Found[driver].Capabilities.External }

// Graph returns the resources of the jobs, and what each is made from.
func (l *Loaded) Graph() (api.Graph, error) {
	if err := l.Err(); err != nil {
		return api.Graph{}, err
	}
	return draw.Of(l.groups), nil
}

// Jobs returns valid jobs as they are to run at a location, whose store is local. Each
// uuidv4 in them is derived from the secret of that installation.
func (l *Loaded) Jobs(at state.Location, local *store.Store) (graph.Jobs, error) {
	jobs := graph.Jobs{List: l.Set.Jobs, Drivers: map[string]graph.DriverInfo{}, Files: l.Set.Files}
	for name, d := range l.drivers.Found {
		jobs.Drivers[name] = graph.DriverInfo(d)
	}
	if !l.Set.UsesSecret() {
		return jobs, nil
	}
	secret, err := at.Secret(local)
	if err != nil {
		return graph.Jobs{}, err
	}
	keyed, diags := l.Set.WithSecret(secret)
	if diags.HasErrors() {
		return graph.Jobs{}, diags
	}
	return jobs.WithKeyedUUIDs(keyed.Jobs, local)
}
