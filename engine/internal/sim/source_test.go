package sim

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/sources/consul"
	"github.com/reconcile/reconcile/engine/internal/sources/variable"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// sourceDir holds the files that templates read, in memory. A job that comes from
// standard input has the working directory for its own.
var sourceDir = func() taskdir.Dir {
	dir, _ := os.Getwd() // without one, no job loads
	return taskdir.Dir{Path: dir}
}()

var errOutage = fmt.Errorf("%w: Consul does not answer", fault.ErrUnreachable)

// sources is what templates read.
type sources struct {
	values map[string]string

	outage    bool // of the remote source, which is a key in Consul
	kvVersion int

	kvPolledBy time.Duration // the time seen by which the engine has read the last version
}

// set changes a source. Any name but those of the other sources is a file's.
func (w *world) set(name, value string) {
	w.logf("* %s becomes %s", name, value)
	switch name {
	case fromRemote:
		defer w.reportRemote()
	case fromKV:
		w.kvVersion++
		w.kvPolledBy = w.seen + secretRefresh
	case fromVariable:
		if !w.putVariable(value) {
			return
		}
	default:
		_, err := w.files.Put(sourceDir, taskdir.Files{List: []taskdir.File{{Path: name, Data: []byte(value)}}})
		w.must(err)
		w.touched(sourceDir.Abs(name))
	}
	w.values[name] = value
}

// putVariable is `reconcile var put`, and reports whether the value was stored.
func (w *world) putVariable(value string) bool {
	var s shared.Store
	if w.engine != nil {
		s = w.engine.env.Shared
	} else {
		s = w.openShared()
	}
	if _, err := variable.Put(context.Background(), s, w.now, "v", map[string]string{"value": value}); err == nil {
		return true
	}
	v, err := variable.Get(w.openShared(), "v")
	w.must(err)
	return v != nil && v.Items["value"] == value
}

// openShared reads the store as a command does when no engine runs.
func (w *world) openShared() shared.Store {
	local, err := store.Open(&w.durable, store.Key{})
	w.must(err)
	s, err := shared.OpenEmbedded(local, func(...loop.Address) {})
	w.must(err)
	return s
}

func (w *world) setOutage(outage bool) {
	w.logf("* the remote source is down: %t", outage)
	w.outage = outage
	w.disturb()
	w.reportRemote()
}

// consulServer is an engine's way to the remote source.
type consulServer struct{ e *engine }

type remoteWatch struct {
	consul.Watch
	ended func() error
}

func (s consulServer) Watch(ctx context.Context, _ *loop.Pass, watch consul.Watch) {
	s.e.remote = append(s.e.remote, remoteWatch{watch, ctx.Err})
	s.e.w.reportRemote()
}

func (w *world) reportRemote() {
	if w.engine == nil {
		return
	}
	for _, watch := range w.engine.remote {
		switch {
		case watch.ended() != nil:
		case w.outage:
			watch.Report(query.Answer{}, 0, errOutage)
		default:
			watch.Report(query.Answer{Text: []byte(w.values[fromRemote])}, 1, nil)
		}
	}
}
