package template

import (
	"strconv"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/jobspec"
)

const kind = "template"

// Kind is the template block.
var Kind = resource.Kind{Name: kind, Declare: declare}

func declare(t *jobspec.Task) (all []resource.Declaration) {
	for _, spec := range t.Templates {
		d := resource.Declaration{
			Name: spec.Destination, Range: spec.Range, Change: spec.Change, Files: []string{spec.Destination}, Template: spec,
			Installs: resource.InstallsOf(spec.Installs, false),
			Fields:   func(s fields.Sheet) { describe(s, spec) },
			NewNode: func(env *resource.Env, t *resource.Task, address loop.Address) loop.Node {
				return &node{Output: resource.NewOutput[rendering](env, t, address), spec: spec}
			},
		}
		if spec.Source != "" {
			source := resource.NeedFile("source", spec.Source, spec.SourceRange)
			source.Original = spec.Source == spec.Destination
			d.Needs = []resource.Need{source}
		}
		all = append(all, d)
	}
	return all
}

func describe(s fields.Sheet, spec *jobspec.Template) {
	if s.Text("source", spec.Source); spec.Source == "" {
		s.Hide("data", spec.Data)
	}
	s.Flag("env", spec.Env)
	s.Flag("once", spec.Once)
	if spec.PermsStated {
		s.Plain("perms", spec.Perms.String())
	}
	for name, id := range map[string]*int{"uid": spec.UID, "gid": spec.GID} {
		if id != nil {
			s.Plain(name, strconv.Itoa(*id))
		}
	}
	s.Text("left_delimiter", spec.LeftDelimiter)
	s.Text("right_delimiter", spec.RightDelimiter)
	s.Plain("error_on_missing_key", strconv.FormatBool(!spec.AllowMissingKeys))
	s.Duration("wait.min", spec.WaitMin)
	s.Duration("wait.max", spec.WaitMax)
	if spec.Verify != nil {
		s.Command("verify.", *spec.Verify)
	}
}
