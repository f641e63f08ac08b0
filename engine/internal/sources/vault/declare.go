package vault

import (
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

// Queries is the kinds of query that Vault answers.
var Queries = []query.Kind{query.VaultRead, query.VaultWrite, query.VaultList, query.VaultPKI}

// Kind returns the kind of the vault block. Only its nodes use v, so that may be nil
// where none is built.
func Kind(v *Vault) resource.Kind {
	return resource.Kind{Name: loginKind, Declare: func(t *jobspec.Task) []resource.Declaration {
		if t.Vault == nil {
			return nil
		}
		return []resource.Declaration{declare(v, t.Vault)}
	}}
}

func declare(v *Vault, spec *jobspec.Vault) resource.Declaration {
	d := resource.Declaration{
		Range: spec.Range, Change: spec.Change, LoginFor: Queries,
		Needs:  []resource.Need{{Query: query.Query{Kind: query.Identity, Path: spec.Identity}}},
		Fields: func(s fields.Sheet) { describe(s, spec) },
		NewNode: func(env *resource.Env, t *resource.Task, address loop.Address) loop.Node {
			return &login{Output: resource.NewOutput[session](env, t, address), vault: v, spec: spec}
		},
	}
	if spec.Env {
		d.EnvName = "VAULT_TOKEN"
	}
	if !spec.DisableFile {
		d.Files = []string{tokenPath}
	}
	return d
}

func describe(s fields.Sheet, spec *jobspec.Vault) {
	s.Text("role", spec.Role)
	s.Text("namespace", spec.Namespace)
	s.Text("auth_path", spec.AuthPath)
	s.Plain("identity", spec.Identity)
	s.Flag("env", spec.Env)
	s.Flag("disable_file", spec.DisableFile)
}

// AddTask tells v of a task, which may read secrets even if it has no vault block.
func (v *Vault) AddTask(t *resource.Task) { v.readers.define(t) }
