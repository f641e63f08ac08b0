package daemon

import (
	"context"
	"net"
	"net/http"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/admin"
	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
)

func (r *runner) serveControl() error {
	l, err := control.Listen(datadir.Control(r.config.DataDir))
	if err != nil {
		return err
	}
	mux := r.reportingCalls()
	r.handleAdmin(mux)
	control.HandleFork(mux, r.env.Store, control.Settings{
		DataDir: r.config.DataDir, Node: r.config.Node, AllowRead: r.env.AllowRead, DenyRead: r.env.DenyRead, AllowWrite: r.env.Host.Folders,
		IssuerKeyTTL: r.config.Graph.IssuerKeyTTL, Prune: r.config.Prune, Input: r.config.Input,
	})
	control.Stop.Handle(mux, r.handleStop)
	control.Reload.HandleStream(mux, r.handleReload(false))
	control.ReloadAndWait.HandleStream(mux, r.handleReload(true))
	r.handleCommands(mux)
	r.handleSigners(mux)
	control.Dispatch.HandleStream(mux, r.handleDispatch)
	control.HandleExec(mux, r.handleExec)

	r.serveCalls(l, mux)
	return nil
}

// handleAdmin serves the calls about the state that hosts may share.
func (r *runner) handleAdmin(mux *http.ServeMux) {
	a := admin.Admin{Location: r.config.Location}
	control.Variable.Handle(mux, func(ctx context.Context, q control.VariableRequest) (control.VariableReply, error) {
		ctx, cancel := context.WithTimeout(ctx, commandPatience)
		defer cancel()
		return admin.ApplyVariable(ctx, r.env.Shared, q)
	})
	control.Backup.Handle(mux, func(context.Context, control.None) (control.BackupReply, error) {
		local, err := r.dir.Store.Fork() // of one moment
		if err != nil {
			return control.BackupReply{}, err
		}
		return a.BackUpLocal(local, r.dir.Key)
	})
	control.GC.Handle(mux, func(_ context.Context, q control.GCRequest) ([]api.Garbage, error) {
		r.applying.Lock()
		defer r.applying.Unlock()
		return a.Collect(r.env.Store, q.DryRun)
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
	control.Watch.HandleStream(mux, r.handleWatch)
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
		return control.None{}, control.ErrTasksLeft
	}
}
