package variable

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

const kind = "variable"

// Source returns the [resource.Source] of variables and of lists of them. A job reads
// those of its own namespace and, at any other path, those of the default one.
func Source(env *resource.Env) resource.Source {
	return func(t *resource.Task, q query.Query) loop.Demand {
		n := &node{env: env, query: q}
		prefix, name := "var", q.Subject()
		if q.Kind == query.VariableList {
			prefix, name = "vars", name+"*"
		}
		switch own := t.Job.Namespace; {
		case cmp.Or(q.Namespace, own) == query.DefaultNamespace:
			n.namespaces, n.address = []string{query.DefaultNamespace}, loop.NewAddress(prefix, name)
		case q.Namespace == "":
			n.namespaces, n.address = []string{own, query.DefaultNamespace}, loop.NewAddress(prefix, name+"@"+own+",default")
		case q.Namespace == own:
			n.namespaces, n.address = []string{own}, loop.NewAddress(prefix, name+"@"+own)
		default:
			n.address = loop.Address(t.Job.Name).Child(prefix, name+"@other")
		}
		return loop.Demand{Address: n.address, Kind: kind, New: func() loop.Node { return n }}
	}
}

type node struct {
	env     *resource.Env
	address loop.Address
	query   query.Query
	output  *resource.Value

	// namespaces are searched in order. There is none if the job may not read the one that it named.
	namespaces []string
}

func (n *node) Reconcile(context.Context, *loop.Pass) loop.Result {
	if len(n.namespaces) == 0 {
		return loop.Result{Err: fmt.Errorf("%w: variable %s is asked for in the namespace of other jobs", fault.ErrDenied, n.query.Subject())}
	}
	if n.query.Kind == query.Variable {
		// No put could ever end the wait for it.
		if _, err := CleanPath(n.query.Path); err != nil {
			return loop.Result{Err: errors.New("variable " + n.query.Subject() + ": " + err.Error())}
		}
	}
	var prefixes []string
	for _, namespace := range n.namespaces {
		prefixes = append(prefixes, shared.Variables+Name(namespace, n.query.Path))
	}
	n.env.Shared.Watch(n.address, prefixes...)

	// What a store that is out of reach seems to lack may well exist.
	switch err := n.env.Shared.Health(); {
	case errors.Is(err, shared.ErrSyncing):
		return loop.Result{Waiting: []string{"the shared store"}, WakeAt: n.env.Now().Add(shared.SyncPoll), Renewal: true}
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
	path, value := n.query.Subject(), &resource.Value{}
	if n.query.Kind == query.VariableList {
		value.Answer.Variables, value.Chain = n.list(), event.ChainOf(event.Changed("variables "+path+"*"))
	} else if value.Answer.Variable, err = n.get(); err != nil {
		return nil, err
	} else if value.Answer.Variable == nil {
		value.Version, value.Answer.Absent, value.Chain = resource.AbsentVersion, true, event.ChainOf(event.InputMissing.Because("variable "+path+" was deleted"))
		return value, nil
	} else {
		value.Chain = event.ChainOf(event.Changed("variable " + path))
	}
	encoded, err := json.Marshal(value.Answer)
	value.Version = resource.VersionOf(encoded)
	return value, err
}

func (n *node) get() (*query.Var, error) {
	for _, namespace := range n.namespaces {
		v, err := Get(n.env.Shared, Name(namespace, n.query.Path))
		if err != nil && n.query.Alias != "" {
			err = fmt.Errorf("variable %s cannot be read; `var list` shows which are unreadable", n.query.Alias)
		}
		if v != nil || err != nil {
			return v, err
		}
	}
	return nil, nil
}

func (n *node) list() []query.Var {
	var all []query.Var
	for _, namespace := range n.namespaces {
		all = append(all, List(n.env.Shared, Name(namespace, n.query.Path))...)
	}
	slices.SortStableFunc(all, func(a, b query.Var) int { return cmp.Compare(a.Path, b.Path) })
	return slices.CompactFunc(all, func(a, b query.Var) bool { return a.Path == b.Path })
}

func (n *node) Drop(context.Context) { n.env.Shared.Watch(n.address) }
