package inspect

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/inspect/outline"
	"github.com/reconcile/reconcile/engine/internal/inspect/render"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/jobspec"
)

var ruleRenderedWithoutSomeValues = jobspec.NewRule("rendered-without-some-values", "Rendered without some values")

var ruleSensitiveValuesMasked = jobspec.NewRule("sensitive-values-masked", "Sensitive values masked")

// Render renders templates with given values in place of their sources, and stand-ins
// for tokens and certificates. If some fail it returns the rest, with [api.ErrInvalid].
// The files must have been loaded for the query's index.
// The report has only errors, and notes of what was taken to be empty.
func (l *Loaded) Render(q api.RenderQuery, now time.Time) ([]api.Rendering, api.Report, error) {
	r := render.Renderer{Values: &render.Values{}, Now: now}
	if err := prepare(&r, q); err != nil {
		return nil, api.Report{}, err
	}
	report := l.Report
	report.Diagnostics = slices.DeleteFunc(report.Diagnostics, func(d jobspec.Diagnostic) bool { return d.Severity != jobspec.SeverityError })
	if len(report.Diagnostics) > 0 {
		return nil, report, api.ErrInvalid
	}
	groups := l.groups
	if !q.ShowSensitive {
		groups, report.Diagnostics = l.masked(q.Index)
	}
	addresses, blocks, err := choose(groups, q)
	if err != nil {
		return nil, report, err
	}
	renderings := []api.Rendering{}
	for _, address := range addresses {
		result := r.Render(blocks[address])
		if result.Failure != nil {
			report.Diagnostics, err = append(report.Diagnostics, *result.Failure), api.ErrInvalid
			continue
		}
		renderings = append(renderings, api.Rendering{Address: address, Text: string(result.Text)})
		if len(result.Empty) > 0 {
			report.Diagnostics = append(report.Diagnostics, ruleRenderedWithoutSomeValues.Notef(blocks[address].Range,
				"These were taken to be absent: %s.", strings.Join(result.Empty[:min(len(result.Empty), 20)], ", ")))
		}
	}
	report.Diagnostics = l.Set.Screen(report.Diagnostics)
	return renderings, report, err
}

func prepare(r *render.Renderer, q api.RenderQuery) error {
	for _, folder := range q.AllowRead {
		abs, err := filepath.Abs(folder)
		if err != nil {
			return fmt.Errorf("folder %s: %w", folder, err)
		}
		r.AllowRead = append(r.AllowRead, abs)
	}
	for _, name := range q.ValueFiles {
		if err := r.Values.ReadFile(name); err != nil {
			return fmt.Errorf("values in %s: %w", name, err)
		}
	}
	for i, setting := range q.Values {
		if err := r.Values.Set(setting); err != nil {
			return fmt.Errorf("--set number %d: %w", i+1, err)
		}
	}
	return nil
}

// masked outlines the jobs again, with a mask for each sensitive value that templates
// can see. It has a note if there is any.
func (l *Loaded) masked(index int) (groups []*outline.Group, notes jobspec.Diagnostics) {
	for _, g := range l.groups {
		for _, t := range g.Tasks {
			if notes == nil && len(t.Spec.Templates) > 0 && t.Spec.Masked() != t.Spec {
				notes = jobspec.Diagnostics{ruleSensitiveValuesMasked.Notef(hcl.Range{},
					"Templates see %s in place of each. To render with the values, pass --show-sensitive.", jobspec.Mask)}
			}
		}
	}
	return (&outline.Builder{Container: l.drivers.Container, Index: index, Masked: true}).Build(l.Set.Jobs), notes
}

// choose returns the templates that were asked for, in the order of the files.
func choose(groups []*outline.Group, q api.RenderQuery) ([]string, map[string]*outline.Block, error) {
	var all, chosen []string
	blocks := map[string]*outline.Block{}
	for _, g := range groups {
		for _, t := range g.Tasks {
			for _, b := range t.Blocks {
				if b.Text == nil || q.Index >= max(1, g.Spec.Count) {
					continue
				}
				address := string(loop.InstanceAddress(g.Job.Name, g.Spec.Name, q.Index).TaskNamed(t.Spec.Name).Child(b.Label(), ""))
				all, blocks[address] = append(all, address), b
				if q.Template == "" || loop.Address(address).EndsIn(q.Template) || strings.HasSuffix("/"+b.Name, "/"+q.Template) {
					chosen = append(chosen, address)
				}
			}
		}
	}
	switch list := func(s []string) string { return strings.Join(s[:min(len(s), 8)], ", ") }; {
	case len(all) == 0 && q.Index > 0:
		return nil, nil, fmt.Errorf("no group with a template has an instance %d", q.Index)
	case len(all) == 0:
		return nil, nil, errors.New("the files have no template")
	case len(chosen) == 0:
		return nil, nil, fmt.Errorf("no template is named %q; there are: %s", q.Template, list(all))
	case len(chosen) > 1 && q.Template != "":
		return nil, nil, fmt.Errorf("%q could be any of: %s", q.Template, list(chosen))
	}
	return chosen, blocks, nil
}
