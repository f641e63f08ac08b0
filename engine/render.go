package engine

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/inspect/outline"
	"github.com/reconcile/reconcile/engine/internal/inspect/render"
	"github.com/reconcile/reconcile/jobspec"
)

var ruleRenderedWithoutSomeValues = jobspec.NewRule("rendered-without-some-values", "Rendered without some values")

// RenderConfig says which templates to render offline, and from what.
type RenderConfig struct {
	Input

	// Template is a destination, or the ending of a template's address. Empty means all.
	Template string

	// Index is the instance of each group. Groups with fewer are left out.
	Index int

	// ValueFiles name YAML or JSON files of values. Values, which override them, are
	// each FUNCTION:NAME=VALUE or FUNCTION:NAME:FIELD=VALUE.
	ValueFiles []string
	Values     []string

	// AllowRead holds folders that templates may read, besides the job file's.
	AllowRead []string

	// ShowSensitive renders with the values of sensitive variables, and not with masks.
	ShowSensitive bool
}

// Rendering is the output of one template.
type Rendering struct {
	Address string `json:"address"`
	Text    string `json:"text"`
}

// Render renders templates with given values in place of their sources, and stand-ins
// for tokens and certificates. If some fail it returns the rest, with [ErrInvalid].
// The report has only errors, and notes of what was taken to be empty.
func Render(ctx context.Context, c RenderConfig) ([]Rendering, Report, error) {
	r := render.Renderer{Values: &render.Values{}, Now: wallClock()}
	if err := c.prepare(&r); err != nil {
		return nil, Report{}, err
	}
	c.AllowUnknownDrivers = true
	l := load(ctx, c.Input, c.Index)
	report := l.Report
	report.Diagnostics = slices.DeleteFunc(report.Diagnostics, func(d jobspec.Diagnostic) bool { return d.Severity != jobspec.SeverityError })
	if len(report.Diagnostics) > 0 {
		return nil, report, ErrInvalid
	}
	if !c.ShowSensitive {
		l.groups, report.Diagnostics = l.masked(c.Index)
	}
	addresses, blocks, err := c.choose(l.groups)
	if err != nil {
		return nil, report, err
	}
	renderings := []Rendering{}
	for _, address := range addresses {
		result := r.Render(blocks[address])
		if result.Failure != nil {
			report.Diagnostics, err = append(report.Diagnostics, *result.Failure), ErrInvalid
			continue
		}
		renderings = append(renderings, Rendering{address, string(result.Text)})
		if len(result.Empty) > 0 {
			report.Diagnostics = append(report.Diagnostics, ruleRenderedWithoutSomeValues.Notef(blocks[address].Range,
				"These were taken to be absent: %s.", strings.Join(result.Empty[:min(len(result.Empty), 20)], ", ")))
		}
	}
	report.Diagnostics = l.set.Screen(report.Diagnostics)
	return renderings, report, err
}

func (c RenderConfig) prepare(r *render.Renderer) error {
	if c.Index < 0 {
		return errors.New("the index of an instance cannot be negative")
	}
	for _, folder := range c.AllowRead {
		abs, err := filepath.Abs(folder)
		if err != nil {
			return fmt.Errorf("folder %s: %w", folder, err)
		}
		r.AllowRead = append(r.AllowRead, abs)
	}
	for _, name := range c.ValueFiles {
		if err := r.Values.ReadFile(name); err != nil {
			return fmt.Errorf("values in %s: %w", name, err)
		}
	}
	for i, setting := range c.Values {
		if err := r.Values.Set(setting); err != nil {
			return fmt.Errorf("--set number %d: %w", i+1, err)
		}
	}
	return nil
}

// choose returns the templates that were asked for, in the order of the files.
func (c RenderConfig) choose(groups []*outline.Group) ([]string, map[string]*outline.Block, error) {
	var all, chosen []string
	blocks := map[string]*outline.Block{}
	for _, g := range groups {
		for _, t := range g.Tasks {
			for _, b := range t.Blocks {
				if b.Text == nil || c.Index >= max(1, g.Spec.Count) {
					continue
				}
				address := fmt.Sprintf("%s/%s.%d/%s/%s", g.Job.Name, g.Spec.Name, c.Index, t.Spec.Name, b.Label())
				all, blocks[address] = append(all, address), b
				_, err := match([]string{address}, c.Template, "")
				if c.Template == "" || err == nil || strings.HasSuffix("/"+b.Name, "/"+c.Template) {
					chosen = append(chosen, address)
				}
			}
		}
	}
	switch list := func(s []string) string { return strings.Join(s[:min(len(s), 8)], ", ") }; {
	case len(all) == 0 && c.Index > 0:
		return nil, nil, fmt.Errorf("no group with a template has an instance %d", c.Index)
	case len(all) == 0:
		return nil, nil, errors.New("the files have no template")
	case len(chosen) == 0:
		return nil, nil, fmt.Errorf("no template is named %q; there are: %s", c.Template, list(all))
	case len(chosen) > 1 && c.Template != "":
		return nil, nil, fmt.Errorf("%q could be any of: %s", c.Template, list(chosen))
	}
	return chosen, blocks, nil
}
