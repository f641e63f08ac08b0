package ui

import (
	"context"
	"errors"
	"sync"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/jobspec"
)

// row is a resource, with what the view makes of it.
type row struct {
	api.Detail
	Severity severity `json:"severity,omitempty"`
	Commands []string `json:"commands,omitempty"`
}

type update struct {
	// Whole says that Changed replaces all that the page has.
	Whole   bool       `json:"whole,omitempty"`
	Engine  api.Engine `json:"engine"`
	Changed []row      `json:"changed"`
	Removed []string   `json:"removed,omitempty"`
}

type offline struct {
	DataDir string `json:"data_dir"`
	Error   string `json:"error,omitempty"` // empty if there is simply no engine
}

// files is what the named job files hold. It has none of their text, in which a secret may be written.
type files struct {
	Checked     []string     `json:"checked"`
	Diagnostics []diagnostic `json:"diagnostics"`
	Resources   []row        `json:"resources"`
}

type diagnostic struct {
	Error   bool   `json:"error,omitempty"`
	Summary string `json:"summary"`
	Detail  string `json:"detail,omitempty"`
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
}

// sendState streams the engine's resources, and those of the job files.
func (s *Server) sendState(ctx context.Context, out *stream) {
	var group sync.WaitGroup
	defer group.Wait()
	if s.config.WatchFiles != nil {
		group.Go(func() {
			err := s.config.WatchFiles(ctx, func(g api.Graph, r api.Report) error { return send(out, "files", filesOf(g, r)) })
			if err != nil && ctx.Err() == nil {
				_ = send(out, "files", files{Diagnostics: []diagnostic{{Error: true, Summary: "Cannot watch the job files", Detail: err.Error()}}})
			}
		})
	}

	var told *offline
	keepTrying(ctx, func() {
		whole := true
		err := s.config.Engine.Watch(ctx, func(u api.Update) error {
			next := update{Whole: whole, Engine: u.Engine, Changed: make([]row, len(u.Changed)), Removed: u.Removed}
			for i, d := range u.Changed {
				next.Changed[i] = row{Detail: d, Severity: severityOf(d.Resource), Commands: commandsFor(d, s.config.DataDir)}
			}
			whole, told = false, nil
			return send(out, "update", next)
		})
		now := offline{DataDir: s.config.DataDir}
		if whole && !errors.Is(err, api.ErrNoEngine) {
			now.Error = err.Error()
		}
		if ctx.Err() == nil && (told == nil || *told != now) {
			told = &now
			_ = send(out, "offline", now) // a failure ends the context
		}
	})
}

func filesOf(g api.Graph, r api.Report) files {
	f := files{Checked: r.Checked}
	for _, d := range r.Diagnostics {
		f.Diagnostics = append(f.Diagnostics, diagnostic{
			Error: d.Severity == jobspec.SeverityError, Summary: d.Summary, Detail: d.Detail, File: d.Range.Filename, Line: d.Range.Start.Line,
		})
	}
	inputs := map[string][]api.Input{}
	for _, e := range g.Edges {
		inputs[e.To] = append(inputs[e.To], api.Input{Address: e.From, Change: e.Label})
	}
	for _, n := range g.Nodes {
		place := api.Place{Task: n.Task, Name: n.Name, Family: n.Address}
		if n.Kind == api.TaskKind {
			place.Task = n.Address
		}
		f.Resources = append(f.Resources, row{Detail: api.Detail{Resource: api.Resource{Address: n.Address, Kind: n.Kind}, Place: place, Inputs: inputs[n.Address]}})
	}
	return f
}
