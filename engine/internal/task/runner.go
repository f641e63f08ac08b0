package task

import (
	"context"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/plugins/driver"
)

// Run implements [resource.Runner].
func (d *Definition) Run(ctx context.Context, p *loop.Pass, env *resource.Env, c resource.Command) (outcome resource.Outcome, err error) {
	var inputs []input
	for i := range d.Inputs {
		in := input{Input: &d.Inputs[i]}
		if in.Address == c.Input {
			in.current.Value = &resource.Value{Content: resource.Content{Env: c.Variables}}
		} else {
			in.current = loop.Observe[resource.Value](p, in.Address)
		}
		if in.current.Value != nil {
			inputs = append(inputs, in)
		} else if in.current.Err == nil {
			outcome.Pending = append(outcome.Pending, in.Address)
		}
	}
	request, err := d.request(env.Random.UUID(), inputs)
	if err == nil {
		err = d.makeVolumes(env.Files, d.Task.Owner)
	}
	if err != nil {
		return outcome, err
	}
	request.Logs, request.SecretsDir = driver.Logs{}, env.Files.Secrets(d.Task.Dir)
	p.Blocking(func() { outcome.RunResult, err = env.Exec(ctx, d.Task.Spec.Driver, request, c.Command) })
	if err != nil {
		err = redact(err, inputs, request.Config, d.Config)
	}
	return outcome, err
}
