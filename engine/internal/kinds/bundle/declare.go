package bundle

import (
	"strings"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/jobspec"
)

// Kind is the ca_bundle block.
var Kind = resource.Kind{Name: "ca_bundle", Declare: declare, Facts: facts}

func declare(t *jobspec.Task) (all []resource.Declaration) {
	for _, spec := range t.CABundles {
		files := []string{spec.Destination}
		d := resource.Declaration{
			Name: spec.Name, Range: spec.Range, Change: spec.Change, Files: files, Public: files,
			Installs: resource.InstallsOf(spec.Installs, false),
			Needs:    signer.Needs(spec.Signers),
			Fields:   func(s fields.Sheet) { describe(s, spec) },
			NewNode: func(env *resource.Env, t *resource.Task, address loop.Address) loop.Node {
				return &node{Output: resource.NewOutput[extras](env, t, address), spec: spec}
			},
		}
		for _, name := range spec.Files {
			d.Needs = append(d.Needs, resource.NeedFile("files", name, spec.FilesRange))
		}
		all = append(all, d)
	}
	return all
}

func describe(s fields.Sheet, spec *jobspec.CABundle) {
	s.Plain("signers", strings.Join(spec.Signers, ", "))
	s.Texts("files", spec.Files)
	s.Plain("destination", spec.Destination)
}
