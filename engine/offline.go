package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/inspect"
	"github.com/reconcile/reconcile/engine/internal/inspect/draw"
	"github.com/reconcile/reconcile/engine/internal/inspect/report"
)

// Validate reports every problem in job files, their templates and their drivers'
// options. It uses no network and no data directory.
func Validate(ctx context.Context, in Input) api.Report { return in.validate(ctx).Report }

func (in Input) validate(ctx context.Context) *inspect.Loaded {
	files := in.load(ctx, inspect.Checks{AllowUnknownDrivers: in.AllowUnknownDrivers})
	files.CheckInstances()
	if !in.Advertise.IsValid() || in.Advertise.IsLoopback() {
		files.NoteLoopback()
	}
	if !in.AllowUnsupported {
		files.RefuseUnsupported()
	}
	return files
}

// LoadGraph returns the graph of job files, offline. It needs none of their drivers.
func LoadGraph(ctx context.Context, in Input) (api.Graph, api.Report, error) {
	files := in.load(ctx, inspect.Checks{AllowUnknownDrivers: true})
	g, err := files.Graph()
	return g, files.Report, err
}

// WatchFiles calls receive with the graph and the report of job files, at once and after
// each edit, until the context ends. The graph is empty while the report has an error.
func WatchFiles(ctx context.Context, in Input, receive func(api.Graph, api.Report) error) error {
	return inspect.Watch(ctx, slices.Concat(in.Paths, in.Options.VarFiles), func() *inspect.Loaded { return in.validate(ctx) }, receive)
}

// Render renders templates offline, with given values in place of their sources. If
// some fail it returns the rest, with [api.ErrInvalid]. It needs no driver.
func Render(ctx context.Context, in Input, q api.RenderQuery) ([]api.Rendering, api.Report, error) {
	if q.Index < 0 {
		return nil, api.Report{}, errors.New("the index of an instance cannot be negative")
	}
	return in.load(ctx, inspect.Checks{Index: q.Index, AllowUnknownDrivers: true}).Render(q, wallClock())
}

// Format is a way to write a report or a graph.
type Format string

// The formats of a report.
const (
	Text   Format = "text" // for people, each diagnostic with its source line
	Colour Format = "colour"
	JSON   Format = "json"
	SARIF  Format = "sarif"
	GitHub Format = "github" // annotations for GitHub Actions
)

// The formats of a graph.
const (
	Tree    Format = "tree" // each task above what it needs
	DOT     Format = "dot"
	Mermaid Format = "mermaid"
)

// WriteReport writes a report's diagnostics.
func WriteReport(w io.Writer, r api.Report, format Format) error {
	switch format {
	case Text, Colour:
		return report.Text(w, r.Diagnostics, r.Files, format == Colour)
	case JSON:
		return report.JSON(w, r.Diagnostics, r.Checked)
	case SARIF:
		return report.SARIF(w, r.Diagnostics, r.Checked)
	case GitHub:
		return report.GitHub(w, r.Diagnostics)
	}
	return fmt.Errorf("a report cannot be written as %s", format)
}

// WriteGraph draws a graph.
func WriteGraph(w io.Writer, g api.Graph, format Format) error {
	switch format {
	case Tree:
		return draw.Tree(w, g)
	case DOT:
		return draw.DOT(w, g)
	case Mermaid:
		return draw.Mermaid(w, g)
	}
	return fmt.Errorf("a graph cannot be drawn as %s", format)
}
