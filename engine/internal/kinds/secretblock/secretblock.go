// Package secretblock is the secret blocks. Each takes from a variable or a Vault secret the
// keys that its task refers to, for the task's next start. It writes no file.
package secretblock

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

// Kind is the secret block. The kind "secret" is what is read from Vault.
var Kind = resource.Kind{Name: "secret_block", Declare: declare}

func declare(t *jobspec.Task) (all []resource.Declaration) {
	for _, spec := range jobspec.Blocks[jobspec.Secret](t) {
		keys := spec.Keys()
		all = append(all, resource.Declaration{
			Name: spec.Name, Range: spec.Range, Change: spec.Change, InLaunch: len(keys) > 0,
			Needs:  []resource.Need{{Query: queryOf(spec), At: spec.Range}},
			Fields: func(s fields.Sheet) { describe(s, spec) },
			NewNode: func(env *resource.Env, t *resource.Task, address loop.Address) loop.Node {
				return &node{Output: resource.NewOutput[reading](env, t, address), spec: spec, keys: keys}
			},
		})
	}
	return all
}

func queryOf(spec *jobspec.Secret) query.Query {
	if spec.Provider == jobspec.SecretFromVault {
		return query.Query{Kind: query.VaultRead, Path: spec.Path}
	}
	return query.Query{Kind: query.Variable, Path: spec.Path, Namespace: spec.Namespace}
}

func describe(s fields.Sheet, spec *jobspec.Secret) {
	s.Plain("provider", string(spec.Provider))
	s.Text("path", spec.Path)
	s.Text("config.namespace", spec.Namespace)
	if spec.KVv2 {
		s.Plain("config.engine", "kv_v2")
	}
}

// reading is where the stored values came from.
type reading struct {
	Query query.Query `json:"query"`
}

type node struct {
	resource.Output[reading]
	spec *jobspec.Secret
	keys []string
}

func (n *node) Reconcile(_ context.Context, p *loop.Pass) loop.Result {
	q := queryOf(n.spec)
	in := n.Env.Ask(p, n.Task, q)
	result := n.Sync(p, func() loop.Result {
		result := n.update(in, q)
		current, last := n.Current()
		n.Amend(func(v *resource.Value) {
			// A lease that its source no longer has on record may have been revoked.
			v.Outdated = last.Query != q || in.Value == nil && len(current.Marks) > 0
			v.Denied = resource.Denied(in)
		})
		return result
	})
	// The last good values serve through an outage, but not a task that now needs another key.
	current, _ := n.Current()
	for _, key := range n.keys {
		if _, has := current.Env[n.spec.Variable(key)]; !has {
			result.Output, result.Withdraw = nil, true
		}
	}
	return result
}

func (n *node) update(in loop.Input[resource.Value], q query.Query) loop.Result {
	result := loop.Result{Err: in.Err, Passive: in.Err != nil}
	u := resource.Update[reading]{Meta: reading{q}, Type: event.Updated, Verb: "read"}
	switch current, last := n.Current(); {
	case in.Value == nil:
		return resource.Blocked(in)
	case in.Value.Revoked:
		n.Amend(func(v *resource.Value) { v.ExpiresAt = in.Value.ExpiresAt })
		return result
	case in.Value.Unknown:
		u.Why = event.UnknownUntilRead(q.String()).List()
	case in.Value.Answer.Absent:
		result.Waiting = []string{q.String() + " (absent)"}
		return result
	case current.Version == 0:
	case last.Query != q || len(current.Env) != len(n.keys):
		u.Why = event.BlockChanged.List()
	default:
		u.Why = in.Value.Causes()
	}
	items := itemsOf(in.Value.Answer, n.spec.KVv2)
	for _, key := range n.keys {
		value, has := items[key]
		if !has && !in.Value.Unknown {
			return n.lacks(key, q, items, result)
		}
		if u.Env == nil {
			u.Env = map[string]string{}
		}
		u.Env[n.spec.Variable(key)] = value
	}
	u.ExpiresAt, u.Marks, u.Credentials = in.Value.ExpiresAt, in.Value.Marks, resource.CredentialsOf(in)
	if err := n.Commit(u); err != nil {
		return loop.Result{Err: err}
	}
	n.Amend(func(v *resource.Value) { v.Unknown = in.Value.Unknown })
	return result
}

// lacks is the result for a key that is missing. The source's own trouble comes first.
func (n *node) lacks(key string, q query.Query, items map[string]string, trouble loop.Result) loop.Result {
	hint := ""
	switch {
	case trouble.Err != nil:
		return trouble
	case q.Kind == query.VaultRead && !n.spec.KVv2 && items["data"] != "" && items["metadata"] != "":
		hint = `; for version 2 of the KV engine, write config { engine = "kv_v2" }`
	case n.spec.KVv2 && len(items) == 0:
		hint = `; engine = "kv_v2" is only for version 2 of the KV engine`
	}
	return loop.Result{Err: event.InputMissing.Wrap(fmt.Errorf("%s has no key %q%s", q, key, hint))}
}

// itemsOf returns an answer's values by key. One of Vault's that is not a string stays JSON,
// and a null is left out.
func itemsOf(a query.Answer, nested bool) map[string]string {
	if a.Variable != nil {
		return a.Variable.Items
	}
	var data, inner map[string]json.RawMessage
	if a.Secret == nil || json.Unmarshal(a.Secret.Data, &data) != nil || nested && json.Unmarshal(data["data"], &inner) != nil {
		return nil
	}
	if nested {
		data = inner
	}
	items := map[string]string{}
	for key, raw := range data {
		var text *string
		if json.Unmarshal(raw, &text) != nil {
			items[key] = string(raw)
		} else if text != nil {
			items[key] = *text
		}
	}
	return items
}
