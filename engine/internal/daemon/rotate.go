package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

// rotate renews a resource in each instance that an address stands for, or all the
// credentials of the tasks that it stands for.
func (r *runner) rotate(ctx context.Context, c api.Command) ([]api.Outcome, error) {
	targets, err := r.toRotate(c.Address)
	if err != nil {
		return nil, err
	}
	answers, later := make([]<-chan error, len(targets)), make([]bool, len(targets))
	for i, a := range targets {
		var node loop.Node
		answers[i] = r.graph.Loop.Do(ctx, a, loop.Call{
			Before: func(n loop.Node) error {
				if rotator, ok := n.(resource.Rotator); ok {
					node = n
					return rotator.Rotate(c.Revoke)
				}
				return errors.New("it is not something that can be rotated")
			},
			After: func(err error) error {
				// A node that still has the request will try again by itself.
				if n, ok := node.(interface{ Rotating() bool }); ok && n.Rotating() {
					later[i] = true
					return nil
				}
				return err
			},
		})
	}
	outcomes := make([]api.Outcome, len(targets))
	for i, answer := range answers {
		outcomes[i] = outcomeOf(targets[i], <-answer)
	}
	now := r.snapshot()
	for i, a := range targets {
		if why := obstacle(now[a]); later[i] && why != "" {
			outcomes[i].Result, outcomes[i].Detail = api.PutOff, why
		}
	}
	return outcomes, nil
}

var errNoCredential = errors.New("has no identity, certificate or secret to rotate")

func (r *runner) toRotate(ending string) ([]loop.Address, error) {
	var resources, credentials []loop.Address
	for _, v := range r.graph.Loop.Views() {
		if v.Kind != "" && v.Kind != resource.TaskKind {
			if resources = append(resources, v.Address); describe(v, r.env.Now()).Credential() {
				credentials = append(credentials, v.Address)
			}
		}
	}
	if found, err := control.Match(resources, ending); len(found) > 0 {
		return found, err
	}
	tasks, err := control.SelectTasks(r.taskAddresses(), ending)
	if errors.Is(err, control.ErrNoMatch) {
		return nil, control.NoMatch("resource", ending)
	} else if err != nil {
		return nil, err
	}
	credentials = slices.DeleteFunc(credentials, func(a loop.Address) bool { return a.Task() == "" || !tasks.Selects(a) })
	if len(credentials) == 0 {
		return nil, fmt.Errorf("%q %w", ending, errNoCredential)
	}
	return credentials, nil
}
