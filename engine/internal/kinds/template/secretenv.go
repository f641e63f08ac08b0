package template

import (
	"fmt"
	"maps"

	"github.com/reconcile/reconcile/engine/internal/kinds/secretblock"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

// fromSecrets reads an entry of the env block that is computed from the task's secret blocks.
func (r *reader) fromSecrets(name string) (all loop.Input[resource.Value]) {
	instance, value := r.task.Instance, resource.Value{}
	instance.Env = map[string]string{}
	for _, spec := range jobspec.Blocks[jobspec.Secret](r.task.Spec) {
		if len(spec.Keys()) == 0 {
			continue
		}
		in := loop.Read[resource.Value](r.pass, r.task.Child(secretblock.Kind.Name, spec.Name))
		if in.Value == nil {
			return in
		}
		if all.Err == nil {
			all = in
		}
		maps.Copy(instance.Env, in.Value.Env)
		value.ExpiresAt, value.Marks = resource.Earliest(value.ExpiresAt, in.Value.ExpiresAt), resource.MergeMarks(value.Marks, in.Value.Marks)
		value.Denied = value.Denied || in.Value.Denied
		value.Credentials = append(value.Credentials, resource.CredentialsOf(in)...)
	}
	resolved, diags := r.task.Spec.Resolve(instance)
	if diags.HasErrors() { // which may quote a value
		return loop.Input[resource.Value]{Err: fmt.Errorf("the variable %s cannot be computed from the values that the task's secrets have", name)}
	}
	value.Answer.Text = []byte(resolved.Env[name])
	value.Version, all.Value = resource.VersionOf(value.Answer.Text), &value
	return all
}
