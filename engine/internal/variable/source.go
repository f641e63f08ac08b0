package variable

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/query"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/shared"
)

const (
	kind = "variable"

	// syncPoll keeps readers waiting for a shared store that is about to answer.
	syncPoll = 100 * time.Millisecond
)

// Source returns the [resource.Source] of variables and of lists of them.
func Source(env *resource.Env) resource.Source {
	return func(_ *resource.Task, q query.Query) loop.Demand {
		address := "var." + q.Path
		if q.Kind == query.VariableList {
			address = "vars." + q.Path + "*"
		}
		return loop.Demand{Address: address, Kind: kind, New: func() loop.Node {
			return &node{env: env, address: address, query: q}
		}}
	}
}

type node struct {
	env     *resource.Env
	address string
	query   query.Query
	output  *resource.Value
}

func (n *node) Reconcile(context.Context, *loop.Pass) loop.Result {
	if n.query.Kind == query.Variable {
		// No put could ever end the wait for it.
		if _, err := CleanPath(n.query.Path); err != nil {
			return loop.Result{Err: errors.New("variable " + n.query.Path + ": " + err.Error())}
		}
	}
	n.env.Shared.Watch(n.address, shared.Variables+n.query.Path)

	// What a store that is out of reach seems to lack may well exist.
	switch err := n.env.Shared.Health(); {
	case err != nil && n.env.DryRun:
		if n.output == nil {
			n.output = &resource.Value{Unknown: true}
		}
		return loop.Result{Output: n.output}
	case errors.Is(err, shared.ErrSyncing):
		return loop.Result{Waiting: []string{"the shared store"}, WakeAt: n.env.Now().Add(syncPoll), Renewal: true}
	case err != nil:
		// What the local copy has still serves, so that a template which also holds a
		// certificate goes on being rendered.
		value, bad := n.read()
		if n.output == nil && bad == nil && (value.Answer.Variable != nil || len(value.Answer.Variables) > 0) {
			n.output = value
		}
		if n.output == nil {
			return loop.Result{Err: err}
		}
		return loop.Result{Output: n.output, Err: err}
	}

	value, err := n.read()
	if err != nil {
		return loop.Result{Err: err}
	}
	if n.output == nil || n.output.Version != value.Version {
		n.output = value
	}
	return loop.Result{Output: n.output}
}

func (n *node) read() (_ *resource.Value, err error) {
	path, value := n.query.Path, &resource.Value{}
	if n.query.Kind == query.VariableList {
		value.Answer.Variables, value.Cause = List(n.env.Shared, path), []string{"variables " + path + "* changed"}
	} else if value.Answer.Variable, err = Get(n.env.Shared, path); err != nil {
		return nil, err
	} else if value.Answer.Variable == nil {
		value.Version, value.Answer.Absent, value.Cause = resource.AbsentVersion, true, []string{"variable " + path + " was deleted"}
		return value, nil
	} else {
		value.Cause = []string{"variable " + path + " changed"}
	}
	encoded, err := json.Marshal(value.Answer)
	value.Version = resource.VersionOf(encoded)
	return value, err
}

func (n *node) Drop(context.Context) { n.env.Shared.Watch(n.address) }
