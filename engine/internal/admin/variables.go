package admin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/sources/variable"
	"github.com/reconcile/reconcile/engine/internal/state"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/state/etcd"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// variableTimeout bounds one call, with its wait for a data directory that another
// command has.
const variableTimeout = 15 * time.Second

// Variables reads and writes the variables of one namespace.
type Variables struct {
	admin     Admin
	namespace string
}

// Variables returns those of a namespace, or of the default one if that is empty.
func (a Admin) Variables(namespace string) Variables { return Variables{a, namespace} }

// Put makes items the whole of a variable, and reports whether that is a change.
func (v Variables) Put(ctx context.Context, path string, items map[string]string) (changed bool, err error) {
	// JSON would change bytes that are not text on their way to the engine.
	if err := variable.CheckItems(items); err != nil {
		return false, err
	}
	reply, err := v.call(ctx, control.VariableRequest{Verb: control.PutVariable, Path: path, Items: items})
	return reply.Changed, err
}

// Get returns a variable, or an error if there is none.
func (v Variables) Get(ctx context.Context, path string) (api.Variable, error) {
	reply, err := v.call(ctx, control.VariableRequest{Verb: control.GetVariable, Path: path})
	if err != nil {
		return api.Variable{}, err
	}
	if len(reply.Variables) == 0 {
		return api.Variable{}, fmt.Errorf("no such variable: %s", path)
	}
	return reply.Variables[0], nil
}

// List returns the variables whose paths start with prefix, by path.
func (v Variables) List(ctx context.Context, prefix string) ([]api.Variable, error) {
	reply, err := v.call(ctx, control.VariableRequest{Verb: control.ListVariables, Path: prefix})
	return reply.Variables, err
}

// Delete removes a variable, and reports whether there was one.
func (v Variables) Delete(ctx context.Context, path string) (found bool, err error) {
	reply, err := v.call(ctx, control.VariableRequest{Verb: control.DeleteVariable, Path: path})
	return reply.Changed, err
}

func (v Variables) call(ctx context.Context, q control.VariableRequest) (control.VariableReply, error) {
	var err error
	if q.Verb == control.ListVariables {
		q.Path, err = variable.CleanPrefix(q.Path)
	} else {
		q.Path, err = variable.CleanPath(q.Path)
	}
	if err != nil {
		return control.VariableReply{}, err
	}
	q.Path = variable.Name(v.namespace, q.Path)
	bounded, cancel := context.WithTimeout(ctx, variableTimeout)
	defer cancel()
	if v.admin.IsShared() {
		return v.admin.onStore(bounded, q)
	}
	for {
		reply, err := v.admin.client().Variable(ctx, q) // an engine keeps the time itself
		if !errors.Is(err, api.ErrNoEngine) {
			return reply, err
		}
		// Whoever has the lock is another command, or an engine that is starting or ending.
		reply, err = v.admin.onDataDir(bounded, q)
		if _, locked := errors.AsType[*datadir.LockedError](err); !locked || bounded.Err() != nil {
			return reply, err
		}
	}
}

func (a Admin) onStore(ctx context.Context, q control.VariableRequest) (control.VariableReply, error) {
	key, err := a.StoreKey()
	if err != nil {
		return control.VariableReply{}, err
	}
	s, err := etcd.Connect(ctx, a.Store, key, q.Verb == control.PutVariable)
	if errors.Is(err, etcd.ErrNoStore) {
		return control.VariableReply{}, nil
	} else if err != nil {
		return control.VariableReply{}, err
	}
	defer s.Close(false)
	return ApplyVariable(ctx, s, q)
}

func (a Admin) onDataDir(ctx context.Context, q control.VariableRequest) (_ control.VariableReply, err error) {
	if _, err := os.Stat(datadir.StoreFile(a.DataDir)); errors.Is(err, fs.ErrNotExist) && q.Verb != control.PutVariable {
		return control.VariableReply{}, nil
	}
	dir, err := datadir.Open(a.DataDir, a.KeyFile)
	if err != nil {
		return control.VariableReply{}, err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	s, err := state.OpenEmbedded(dir.Store, func(...loop.Address) {})
	if err != nil {
		return control.VariableReply{}, err
	}
	return ApplyVariable(ctx, s, q)
}

// ApplyVariable carries out a request on a store.
func ApplyVariable(ctx context.Context, s shared.Store, q control.VariableRequest) (reply control.VariableReply, err error) {
	for errors.Is(s.Health(), shared.ErrSyncing) && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	if err := s.Health(); err != nil {
		return reply, err
	} else if err := ctx.Err(); err != nil {
		return reply, fmt.Errorf("nothing was done: %w", err)
	}
	var found []query.Var
	switch q.Verb {
	case control.PutVariable:
		reply.Changed, err = variable.Put(ctx, s, time.Now(), q.Path, q.Items)
	case control.DeleteVariable:
		reply.Changed, err = variable.Delete(ctx, s, q.Path)
	case control.ListVariables:
		found = variable.List(s, q.Path)
	case control.GetVariable:
		var one *query.Var
		if one, err = variable.Get(s, q.Path); one != nil {
			found = append(found, *one)
		}
	default:
		err = fmt.Errorf("the running engine cannot %q a variable; it may be an older release", q.Verb)
	}
	for _, v := range found {
		reply.Variables = append(reply.Variables, api.Variable(v))
	}
	return reply, err
}
