package identity

import (
	"github.com/reconcile/reconcile/engine/internal/kinds/tokenkey"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/jobspec"
)

// Kind is the identity block.
var Kind = resource.Kind{Name: "identity", Declare: declare, Facts: facts}

func declare(t *jobspec.Task) (all []resource.Declaration) {
	for _, spec := range t.Identities {
		d := resource.Declaration{
			Name: spec.Name, Range: spec.Range, Change: spec.Change, EnvName: spec.EnvName, FileIsAnswer: true,
			Installs: resource.InstallsOf(spec.Installs, false),
			Needs:    []resource.Need{{Shared: tokenkey.Address(spec.Algorithm)}},
			Fields:   func(s fields.Sheet) { describe(s, spec) },
			NewNode: func(env *resource.Env, t *resource.Task, address loop.Address) loop.Node {
				return &node{Output: resource.NewOutput[issuance](env, t, address), spec: spec}
			},
		}
		if spec.Path != "" {
			d.Files = []string{spec.Path}
		}
		all = append(all, d)
	}
	return all
}

func describe(s fields.Sheet, spec *jobspec.Identity) {
	s.Texts("aud", spec.Audience)
	s.Duration("ttl", spec.TTL)
	s.Plain("algorithm", string(spec.Algorithm))
	s.Flag("env", spec.EnvName != "")
	s.Plain("filepath", spec.Path)
}
