// Package render renders templates offline, with given values in place of their sources.
package render

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/inspect/outline"
	"github.com/reconcile/reconcile/engine/internal/templating/dialect"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

var ruleCannotRenderTemplate = jobspec.NewRule("cannot-render-template", "Cannot render template")

// Renderer renders templates, each once.
type Renderer struct {
	Values    *Values
	AllowRead []string
	Now       time.Time

	results map[*outline.Block]*Result
}

// Result is what came of one template.
type Result struct {
	Text []byte

	// Empty lists what the template asked for and could do without, and no value was given for.
	Empty []string

	Failure *jobspec.Diagnostic

	env  map[string]string
	done bool
}

// Render renders a template block, and first those whose files it reads.
func (r *Renderer) Render(b *outline.Block) *Result {
	if r.results[b] != nil {
		return r.results[b]
	}
	if r.results == nil {
		r.results = map[*outline.Block]*Result{}
	}
	result := &Result{}
	r.results[b] = result
	if err := r.render(b, result); err != nil {
		result.Text, result.Failure = nil, new(ruleCannotRenderTemplate.Errorf(b.Range, "%s", sentence(err.Error())))
		if e, ok := errors.AsType[dialect.Error](err); ok {
			result.Failure.Rule = cmp.Or(e.Rule, result.Failure.Rule)
			result.Failure.Summary, result.Failure.Detail, result.Failure.Range = e.Summary, e.Detail, b.Text.Locate(e.Line, e.Column)
		}
	}
	result.done = true
	return result
}

func (r *Renderer) render(b *outline.Block, result *Result) error {
	parsed, err := r.parsed(b)
	if err != nil {
		return err
	}
	var failure error
	out, err := parsed.Render(dialect.Input{
		Env: r.environ(b.Task), AsEnv: b.Text.Spec.Env, AllowMissingKeys: b.Text.Spec.AllowMissingKeys, Now: r.Now,
		Unset: func(name string) bool { return b.Task.Spec.Unset(name) != "" },
		Read: func(q query.Query) (query.Answer, bool) {
			if q.Kind == query.Env {
				return r.variable(b, q.Path), true
			}
			a, given, err := r.answer(b.Task, q)
			if !given && err == nil {
				result.Empty = append(result.Empty, q.String())
			}
			failure = cmp.Or(failure, err)
			return a, err == nil
		},
	})
	switch {
	case failure != nil:
		return failure
	case err != nil:
		return err
	case len(out.Waiting) > 0:
		return lacking(out.Waiting)
	}
	result.Text, result.env = out.Text, out.Env
	return nil
}

// variable looks for a name among those that the task's env templates set.
func (r *Renderer) variable(b *outline.Block, name string) query.Answer {
	var blocks []*outline.Block
	var parsed []*dialect.Template
	for _, other := range b.Task.Blocks {
		if other.Text != nil && other.Text.Spec.Env {
			blocks, parsed = append(blocks, other), append(parsed, other.Text.Template)
		}
	}
	environ := r.environ(b.Task)
	given := func(name string) bool {
		_, set := environ[name]
		return set
	}
	for _, i := range dialect.Setters(parsed, slices.Index(blocks, b), name, given) {
		result := r.Render(blocks[i])
		if result.Failure != nil {
			delete(r.results, blocks[i]) // it may only have needed b, which is not done
		}
		if value, set := result.env[name]; set {
			return query.Answer{Text: []byte(value)}
		}
	}
	return query.Answer{Absent: true}
}

// parsed returns a block's template, whose source may itself be a given value or an output.
func (r *Renderer) parsed(b *outline.Block) (*dialect.Template, error) {
	text, spec := b.Text, b.Text.Spec
	if !text.Generated && text.Unreadable == nil {
		if len(text.Errors) > 0 {
			return nil, text.Errors[0]
		}
		return text.Template, nil
	}
	q := query.Query{Kind: query.File, Path: spec.Source}
	if from := b.Reads[0].Block; from != nil && from.InTree != nil && !r.Values.hasFile(b.Task, spec.Source) {
		return nil, lacking([]query.Query{q})
	}
	a, given, err := r.file(b.Task, spec.Source)
	if err != nil {
		return nil, err
	} else if !given {
		return nil, lacking([]query.Query{q})
	}
	parsed, problems := dialect.Parse(string(a.Text), spec.LeftDelimiter, spec.RightDelimiter)
	if len(problems) > 0 {
		return nil, problems[0]
	}
	return parsed, nil
}

func (v *Values) hasFile(t *outline.Task, name string) bool {
	_, asTyped := v.File[name]
	_, relative := v.File[t.Relative(name)]
	return asTyped || relative
}

func lacking(waiting []query.Query) error {
	const most = 20
	var text strings.Builder
	text.WriteString("it needs values. Give them in a file with --values, or as:")
	for _, q := range waiting[:min(len(waiting), most)] {
		fmt.Fprintf(&text, "\n  --set '%s'", strings.ReplaceAll(howToGive(q), "'", `'\''`))
	}
	return errors.New(text.String())
}

func (r *Renderer) environ(t *outline.Task) map[string]string {
	env := map[string]string{"HOME": "<HOME>", "USER": "<USER>", "LOGNAME": "<LOGNAME>"} // those of the host that runs it
	maps.Copy(env, t.Spec.Variables())
	for _, b := range t.Tokens {
		env[b.EnvName] = string(r.Values.ofBlock(b).Text)
	}
	maps.Copy(env, r.Values.Env)
	return env
}

// standIn is shown in place of what only a run can make.
func standIn(b *outline.Block, part string) string {
	return "<" + strings.TrimSpace(b.Label()+" "+part) + ">"
}

func (r *Renderer) answer(t *outline.Task, q query.Query) (a query.Answer, given bool, err error) {
	switch {
	case q.Kind == query.File:
		return r.file(t, q.Path)
	case graph.NamesBlock(q):
		b := t.Find(string(q.Kind), q.Path)
		if b == nil {
			return a, false, fmt.Errorf("the task has no %s named %q", q.Kind, q.Path)
		}
		return r.Values.ofBlock(b), true, nil
	default:
		return r.Values.answer(q)
	}
}

func (r *Renderer) file(t *outline.Task, name string) (a query.Answer, given bool, err error) {
	rel := t.Relative(name)
	for _, key := range []string{name, rel} {
		if text, ok := r.Values.File[key]; ok {
			return query.Answer{Text: []byte(text)}, true, nil
		}
	}
	switch writer := t.Writer(name); {
	case writer == nil:
	case writer.FileIsAnswer:
		return r.Values.ofBlock(writer), true, nil
	case writer.Text == nil:
		return query.Answer{Text: []byte(standIn(writer, path.Base(rel)))}, true, nil
	default:
		upstream := r.Render(writer)
		if !upstream.done {
			return a, false, fmt.Errorf("it reads %s, which needs this template in turn", writer.Label())
		} else if upstream.Failure != nil {
			return a, false, fmt.Errorf("it reads %s, which could not be rendered", writer.Label())
		}
		return query.Answer{Text: upstream.Text}, true, nil
	}
	if !filepath.IsAbs(rel) {
		return query.Answer{Absent: true}, false, nil // there is no task directory to look in
	}
	a.Text, err = taskdir.Disk().Read(taskdir.Scope{Folders: slices.Concat([]string{t.Group.Job.Dir}, r.AllowRead)}, rel)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return query.Answer{Absent: true}, false, nil
	case errors.Is(err, taskdir.ErrOutside):
		err = fmt.Errorf("%w; pass its folder with --allow-read", err)
	}
	return a, true, err
}

func sentence(text string) string {
	text = strings.ToUpper(text[:1]) + text[1:]
	if strings.Contains(text, "\n") {
		return text
	}
	return text + "."
}
