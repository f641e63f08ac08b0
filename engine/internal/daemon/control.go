package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/admin"
	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/task"
)

func (r *runner) serveControl() error {
	l, err := control.Listen(datadir.Control(r.config.DataDir))
	if err != nil {
		return err
	}
	mux := r.reportingCalls()
	r.handleAdmin(mux)
	control.HandleFork(mux, r.env.Store, control.Settings{
		DataDir: r.config.DataDir, Node: r.config.Node, AllowRead: r.env.AllowRead, DenyRead: r.env.DenyRead,
		IssuerKeyTTL: r.config.Graph.IssuerKeyTTL, Prune: r.config.Prune,
	})
	control.Stop.Handle(mux, r.handleStop)
	control.Reload.Handle(mux, r.handleReload)
	control.Rotate.Handle(mux, func(ctx context.Context, q control.ActionRequest) (string, error) {
		return r.act(ctx, "", q.Address, func(ctx context.Context, address loop.Address) <-chan error {
			return r.graph.Loop.Do(ctx, address, loop.Call{Before: func(n loop.Node) error {
				if rotator, ok := n.(resource.Rotator); ok {
					return rotator.Rotate(q.Revoke)
				}
				return errors.New("it is not something that can be rotated")
			}})
		})
	})
	control.Restart.Handle(mux, func(ctx context.Context, q control.ActionRequest) (string, error) {
		return r.act(ctx, resource.TaskKind, q.Address, r.ask(task.Request{Verb: task.Restart}))
	})
	control.Signal.Handle(mux, func(ctx context.Context, q control.ActionRequest) (string, error) {
		return r.act(ctx, resource.TaskKind, q.Address, r.ask(task.Request{Verb: task.Signal, Signal: q.Signal}))
	})

	r.serveCalls(l, mux)
	return nil
}

// handleAdmin serves the calls about the state that hosts may share.
func (r *runner) handleAdmin(mux *http.ServeMux) {
	a := admin.Admin{Location: r.config.Location}
	control.Variable.Handle(mux, func(ctx context.Context, q control.VariableRequest) (control.VariableReply, error) {
		return admin.ApplyVariable(ctx, r.env.Shared, q)
	})
	control.Backup.Handle(mux, func(context.Context, control.None) (control.BackupReply, error) {
		local, err := r.dir.Store.Fork() // of one moment
		if err != nil {
			return control.BackupReply{}, err
		}
		return a.BackUpLocal(local, r.dir.Key)
	})
	control.Nodes.Handle(mux, func(ctx context.Context, _ control.None) ([]api.Node, error) {
		if a.IsShared() {
			return a.Nodes(ctx)
		}
		return admin.NodesOf(map[string][]byte{a.Node: admin.Summarise(r.status())}, r.env.Shared.List("")), nil
	})
}

// reportingCalls serves the calls that change nothing.
func (r *runner) reportingCalls() *http.ServeMux {
	mux := http.NewServeMux()
	control.Status.Handle(mux, func(context.Context, control.None) (api.Status, error) { return r.status(), nil })
	control.HandleEvents(mux, r.history)
	return mux
}

func (r *runner) serveCalls(l net.Listener, mux *http.ServeMux) {
	r.serve(l, &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		// A call that comes during start-up waits for it, rather than see an empty graph.
		select {
		case <-r.ready:
			mux.ServeHTTP(w, request)
		case <-request.Context().Done():
		}
	})})
}

func (r *runner) handleStop(ctx context.Context, _ control.None) (control.None, error) {
	r.stop()
	select {
	case <-r.finished:
	case <-ctx.Done():
	}
	select {
	case <-r.graph.Tasks.Idle():
		return control.None{}, nil
	default:
		return control.None{}, errors.New("the engine ended before its tasks did")
	}
}

func (r *runner) handleReload(ctx context.Context, q control.ReloadRequest) (reply control.ReloadReply, err error) {
	if reply.Diagnostics, err = r.reload(ctx, q.Prune || r.config.Prune); err != nil {
		reply.Refusal = err.Error()
	}
	return reply, nil
}

// request is put to a node, and returns a channel for the answer.
type request func(context.Context, loop.Address) <-chan error

func (r *runner) ask(q task.Request) request {
	return func(ctx context.Context, address loop.Address) <-chan error {
		return r.graph.Tasks.Ask(ctx, q, address)[0]
	}
}

// act puts a request to the node that an ending names, among those of a kind or of any,
// and waits for the pass that follows.
func (r *runner) act(ctx context.Context, kind, ending string, put request) (string, error) {
	var addresses []string
	for _, v := range r.graph.Loop.Views() {
		if v.Kind != "" && (kind == "" || v.Kind == kind) {
			addresses = append(addresses, string(v.Address))
		}
	}
	if kind == "" {
		kind = "resource"
	}
	address, err := control.Match(addresses, ending, kind)
	if err != nil {
		return "", err
	}
	select {
	case err = <-put(ctx, loop.Address(address)):
	case <-ctx.Done():
		err = errors.New("the engine is stopping")
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", address, err)
	}
	return address, nil
}
