package registryauth

import (
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

// Kind is the registry_auth block.
var Kind = resource.Kind{Name: "registry_auth", Declare: declare}

func declare(t *jobspec.Task) (all []resource.Declaration) {
	for _, spec := range t.RegistryAuths {
		all = append(all, resource.Declaration{
			Name: spec.Name, Range: spec.Range, Change: spec.Change, Files: []string{configPath(spec)}, ForDriver: true,
			Installs: resource.InstallsOf(spec.Installs, false),
			Needs:    []resource.Need{tokenNeed(spec)},
			Fields:   func(s fields.Sheet) { describe(s, spec) },
			NewNode: func(env *resource.Env, t *resource.Task, address loop.Address) loop.Node {
				return &node{Output: resource.NewOutput[derivation](env, t, address), spec: spec}
			},
		})
	}
	return all
}

func configPath(spec *jobspec.RegistryAuth) string { return "secrets/" + spec.Name + "/config.json" }

// tokenNeed says where the token comes from.
func tokenNeed(spec *jobspec.RegistryAuth) resource.Need {
	switch {
	case spec.Identity != "":
		return resource.Need{Query: query.Query{Kind: query.Identity, Path: spec.Identity}}
	case spec.TokenFile != "":
		return resource.NeedFile("token_file", spec.TokenFile, spec.TokenFileRange)
	default:
		return resource.Need{Query: query.Query{Kind: query.VaultRead, Path: spec.VaultPath}}
	}
}

func describe(s fields.Sheet, spec *jobspec.RegistryAuth) {
	s.Texts("registries", spec.Registries)
	s.Text("username", spec.Username)
	s.Plain("identity", spec.Identity)
	s.Text("token_file", spec.TokenFile)
	s.Text("vault_secret.path", spec.VaultPath)
	s.Text("vault_secret.field", spec.VaultField)
}
