package engine

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/task"
)

// The calls of the control socket. A new binary makes them to an old engine, so
// their fields may be added to but not changed.
const (
	statusMethod  control.Method[none, api.Status]           = "status"
	stopMethod    control.Method[none, none]                 = "stop"
	reloadMethod  control.Method[reloadRequest, reloadReply] = "reload"
	rotateMethod  control.Method[actionRequest, string]      = "rotate"
	restartMethod control.Method[actionRequest, string]      = "restart"
	signalMethod  control.Method[actionRequest, string]      = "signal"
)

type none struct{}

type reloadRequest struct {
	Prune bool `json:"prune,omitempty"`
}

type reloadReply struct {
	Diagnostics string `json:"diagnostics,omitempty"`
	Refusal     string `json:"refusal,omitempty"`
}

type actionRequest struct {
	Address string `json:"address"`
	Revoke  bool   `json:"revoke,omitempty"`
	Signal  string `json:"signal,omitempty"`
}

func (r *runner) serveControl() error {
	l, err := control.Listen(datadir.Control(r.config.DataDir))
	if err != nil {
		return err
	}
	mux := r.reportingCalls()
	r.serveVariables(mux)
	r.handleShared(mux)
	forkMethod.HandleStream(mux, r.handleFork)
	stopMethod.Handle(mux, r.handleStop)
	reloadMethod.Handle(mux, r.handleReload)
	rotateMethod.Handle(mux, func(ctx context.Context, q actionRequest) (string, error) {
		return r.act(ctx, "", q.Address, func(n loop.Node) error {
			if rotator, ok := n.(resource.Rotator); ok {
				return rotator.Rotate(q.Revoke)
			}
			return errors.New("it is not something that can be rotated")
		})
	})
	restartMethod.Handle(mux, func(ctx context.Context, q actionRequest) (string, error) {
		return r.act(ctx, resource.TaskKind, q.Address, task.Restart)
	})
	signalMethod.Handle(mux, func(ctx context.Context, q actionRequest) (string, error) {
		return r.act(ctx, resource.TaskKind, q.Address, func(n loop.Node) error { return task.Signal(n, q.Signal) })
	})

	r.serveCalls(l, mux)
	return nil
}

// reportingCalls serves the calls that change nothing.
func (r *runner) reportingCalls() *http.ServeMux {
	mux := http.NewServeMux()
	statusMethod.Handle(mux, func(context.Context, none) (api.Status, error) { return r.status(), nil })
	eventsMethod.HandleStream(mux, r.handleEvents)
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

func (r *runner) handleStop(ctx context.Context, _ none) (none, error) {
	r.stop()
	select {
	case <-r.finished:
	case <-ctx.Done():
	}
	select {
	case <-r.graph.Tasks.Idle():
		return none{}, nil
	default:
		return none{}, errors.New("the engine ended before its tasks did")
	}
}

func (r *runner) handleReload(ctx context.Context, q reloadRequest) (reply reloadReply, err error) {
	if reply.Diagnostics, err = r.reload(ctx, q.Prune || r.config.Prune); err != nil {
		reply.Refusal = err.Error()
	}
	return reply, nil
}

// act runs fn on the node that an ending names, among those of a kind or of any,
// and waits for the pass that follows.
func (r *runner) act(ctx context.Context, kind, ending string, fn func(loop.Node) error) (string, error) {
	var addresses []string
	for _, v := range r.graph.Loop.Views() {
		if v.Kind != "" && (kind == "" || v.Kind == kind) {
			addresses = append(addresses, string(v.Address))
		}
	}
	if kind == "" {
		kind = "resource"
	}
	address, err := match(addresses, ending, kind)
	if err != nil {
		return "", err
	}
	select {
	case err = <-r.graph.Loop.Do(loop.Address(address), fn):
	case <-ctx.Done():
		err = errors.New("the engine is stopping")
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", address, err)
	}
	return address, nil
}
