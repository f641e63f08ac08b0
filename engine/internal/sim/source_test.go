package sim

import (
	"context"
	"errors"
	"time"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/sources/variable"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

const remoteAddress = "remote"

// sourceDir holds the job file, and the files that templates read.
var sourceDir = taskdir.Dir{Path: "/job"}

var errOutage = errors.New("the server is unreachable")

// sources is what templates read.
type sources struct {
	values map[string]string

	outage bool
	asked  []time.Time // each request to the remote source
}

// set changes a source. Any name but those of the other two is a file's.
func (w *world) set(name, value string) {
	w.logf("* %s becomes %s", name, value)
	switch name {
	case fromRemote:
		if w.engine != nil && !w.outage {
			w.engine.Loop.Poke(remoteAddress)
		}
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

// setOutage breaks the remote source's watch at once. Its return is silent, so
// only the engine's own retries find it.
func (w *world) setOutage(outage bool) {
	w.logf("* the remote source is down: %t", outage)
	w.outage = outage
	if w.disturb(); outage && w.engine != nil {
		w.engine.Loop.Poke(remoteAddress)
	}
}

func (e *engine) remoteSource(*resource.Task, query.Query) loop.Demand {
	return loop.Demand{Address: remoteAddress, Kind: "remote", New: func() loop.Node { return &remote{w: e.w} }}
}

type remote struct {
	w      *world
	output *resource.Value
}

func (r *remote) Reconcile(context.Context, *loop.Pass) loop.Result {
	if r.w.asked = append(r.w.asked, r.w.now); r.w.outage {
		return loop.Result{Err: errOutage}
	}
	text := []byte(r.w.values[fromRemote])
	if version := resource.VersionOf(text); r.output == nil || r.output.Version != version {
		r.output = &resource.Value{Version: version, Content: resource.Content{Answer: query.Answer{Text: text}}}
	}
	return loop.Result{Output: r.output}
}
