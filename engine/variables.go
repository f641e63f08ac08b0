package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/sources/variable"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/state/etcd"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// MaxVariableSize bounds the bytes of a variable's keys and values together.
const MaxVariableSize = variable.MaxSize

// variableTimeout bounds one call, with its wait for a data directory that another
// command has.
const variableTimeout = 15 * time.Second

// ErrNoVariable says that no variable has a path.
var ErrNoVariable = errors.New("no such variable")

// Variables reads and writes the variables at a location. It goes to Store if that
// is set, else to the engine that runs on DataDir, else to the store in DataDir.
type Variables struct {
	Location Location

	// Namespace is the default one if it is empty.
	Namespace string
}

// Put makes items the whole of a variable, and reports whether that is a change.
func (v Variables) Put(ctx context.Context, path string, items map[string]string) (changed bool, err error) {
	// JSON would change bytes that are not text on their way to the engine.
	if err := variable.CheckItems(items); err != nil {
		return false, err
	}
	reply, err := v.call(ctx, variableRequest{Verb: putVariable, Path: path, Items: items})
	return reply.Changed, err
}

// Get returns a variable, or [ErrNoVariable].
func (v Variables) Get(ctx context.Context, path string) (api.Variable, error) {
	reply, err := v.call(ctx, variableRequest{Verb: getVariable, Path: path})
	if err != nil {
		return api.Variable{}, err
	}
	if len(reply.Variables) == 0 {
		return api.Variable{}, fmt.Errorf("%w: %s", ErrNoVariable, path)
	}
	return reply.Variables[0], nil
}

// List returns the variables whose paths start with prefix, by path.
func (v Variables) List(ctx context.Context, prefix string) ([]api.Variable, error) {
	reply, err := v.call(ctx, variableRequest{Verb: listVariables, Path: prefix})
	return reply.Variables, err
}

// Delete removes a variable, and reports whether there was one.
func (v Variables) Delete(ctx context.Context, path string) (found bool, err error) {
	reply, err := v.call(ctx, variableRequest{Verb: deleteVariable, Path: path})
	return reply.Changed, err
}

const variableMethod control.Method[variableRequest, variableReply] = "variable"

type variableVerb string

const (
	putVariable    variableVerb = "put"
	getVariable    variableVerb = "get"
	listVariables  variableVerb = "list"
	deleteVariable variableVerb = "delete"
)

type variableRequest struct {
	Verb  variableVerb      `json:"verb"`
	Path  string            `json:"path"`
	Items map[string]string `json:"items,omitempty"`
}

type variableReply struct {
	Changed   bool           `json:"changed,omitempty"`
	Variables []api.Variable `json:"variables,omitempty"`
}

func (v Variables) call(ctx context.Context, q variableRequest) (variableReply, error) {
	l, err := v.Location.withDefaults()
	if err != nil {
		return variableReply{}, err
	}
	if q.Verb == listVariables {
		q.Path, err = variable.CleanPrefix(q.Path)
	} else {
		q.Path, err = variable.CleanPath(q.Path)
	}
	if err != nil {
		return variableReply{}, err
	}
	q.Path = variable.Name(v.Namespace, q.Path)
	ctx, cancel := context.WithTimeout(ctx, variableTimeout)
	defer cancel()
	if l.Store != "" {
		return q.onStore(ctx, l)
	}
	for {
		reply, err := variableMethod.Call(ctx, datadir.Control(l.DataDir), q)
		if !errors.Is(err, control.ErrNoEngine) {
			return reply, err
		}
		// Whoever has the lock is another command, or an engine that is starting or ending.
		reply, err = q.onDataDir(ctx, l)
		if _, locked := errors.AsType[*datadir.LockedError](err); !locked || ctx.Err() != nil {
			return reply, err
		}
	}
}

func (q variableRequest) onStore(ctx context.Context, l Location) (variableReply, error) {
	s, err := l.connect(ctx, q.Verb == putVariable)
	if errors.Is(err, etcd.ErrNoStore) {
		return variableReply{}, nil
	} else if err != nil {
		return variableReply{}, err
	}
	defer s.Close(false)
	return q.apply(ctx, s)
}

func (q variableRequest) onDataDir(ctx context.Context, l Location) (_ variableReply, err error) {
	if _, err := os.Stat(datadir.StoreFile(l.DataDir)); errors.Is(err, fs.ErrNotExist) && q.Verb != putVariable {
		return variableReply{}, nil
	}
	dir, err := datadir.Open(l.DataDir, l.KeyFile)
	if err != nil {
		return variableReply{}, err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	s, err := openEmbedded(dir.Store, func(...loop.Address) {})
	if err != nil {
		return variableReply{}, err
	}
	return q.apply(ctx, s)
}

func (r *runner) serveVariables(mux *http.ServeMux) {
	variableMethod.Handle(mux, func(ctx context.Context, q variableRequest) (variableReply, error) {
		return q.apply(ctx, r.env.Shared)
	})
}

func (q variableRequest) apply(ctx context.Context, s shared.Store) (reply variableReply, err error) {
	for errors.Is(s.Health(), shared.ErrSyncing) && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	if err := s.Health(); err != nil {
		return reply, err
	}
	var found []query.Var
	switch q.Verb {
	case putVariable:
		reply.Changed, err = variable.Put(ctx, s, wallClock(), q.Path, q.Items)
	case deleteVariable:
		reply.Changed, err = variable.Delete(ctx, s, q.Path)
	case listVariables:
		found = variable.List(s, q.Path)
	case getVariable:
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
