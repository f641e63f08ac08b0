// Package resourcetest runs the nodes of a kind in a test, with no disk and no server.
package resourcetest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"io/fs"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/jobspec"
)

// World is an Env in memory, with a loop and one task.
type World struct {
	Env  *resource.Env
	Loop *loop.Loop
	Task *resource.Task
	Disk *Disk

	// Time is what the clock says. Only the test moves it.
	Time   time.Time
	Events []event.Event
}

// New returns a world with an empty store and disk.
func New(t testing.TB) *World {
	t.Helper()
	s, err := store.Open(new(store.Memory), store.Key{})
	must.NoError(t, err)
	w := &World{Time: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), Disk: &Disk{Files: map[string]string{}}}
	w.Env = &resource.Env{
		Now: func() time.Time { return w.Time }, Random: resource.NewRandom([32]byte{}), NewKey: newKey, Log: hclog.NewNullLogger(),
		Pacing: resource.Patient{}, PortIsFree: func(int) bool { return true }, Node: "n", Store: s, Files: w.Disk,
		Watch: func(loop.Address, ...string) {}, Publish: func(e event.Event) { w.Events = append(w.Events, e) },
	}
	w.Loop = loop.New(w.Env.Now, func(_, _ loop.View) {})
	w.Env.Shared, err = shared.OpenEmbedded(s, w.Loop.Poke)
	must.NoError(t, err)
	w.Task = &resource.Task{
		Address: "j/g.0/t", Label: "g/t", Dir: taskdir.Dir{Path: filepath.FromSlash("/data/t")},
		Job: &jobspec.Job{ID: "j", Name: "j", Dir: filepath.FromSlash("/job")}, Group: &jobspec.Group{Label: "g", Name: "g"}, Spec: &jobspec.Task{Name: "t"},
	}
	return w
}

// newKey makes a key of the quickest type, whichever is asked for.
func newKey(jobspec.KeyType) (crypto.Signer, error) {
	return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
}

// Add makes the nodes of a kind's blocks in the task the whole graph, with any others.
func (w *World) Add(kind resource.Kind, others ...loop.Spec) {
	for _, d := range kind.Declare(w.Task.Spec) {
		address := w.Task.Child(kind.Name, d.Name)
		others = append(others, loop.Spec{Address: address, Kind: kind.Name, Node: d.NewNode(w.Env, w.Task, address)})
	}
	w.Loop.Apply(others)
}

// Settle wakes every node, runs the loop until it rests, and returns how one node stands.
func (w *World) Settle(t testing.TB, address loop.Address) loop.View {
	t.Helper()
	for _, v := range w.Loop.Views() {
		w.Loop.Poke(v.Address)
	}
	w.Loop.Drain(t.Context())
	views := w.Loop.Views()
	i := slices.IndexFunc(views, func(v loop.View) bool { return v.Address == address })
	must.NonNegative(t, i, must.Sprintf("there is no %s", address))
	return views[i]
}

// Disk is the part of a [taskdir.FS] that an input uses.
type Disk struct {
	taskdir.FS

	// Files holds each file's content, by its absolute path.
	Files map[string]string

	// Err, if set, fails every write.
	Err error
}

// Create implements [taskdir.FS].
func (*Disk) Create(taskdir.Dir, taskdir.Owner) error { return nil }

// Put implements [taskdir.FS].
func (d *Disk) Put(dir taskdir.Dir, files taskdir.Files) (wrote bool, err error) {
	for _, f := range files.List {
		if old, exists := d.Files[dir.Abs(f.Path)]; exists && old == string(f.Data) {
			continue
		}
		if d.Err != nil {
			return false, d.Err
		}
		d.Files[dir.Abs(f.Path)], wrote = string(f.Data), true
	}
	return wrote, nil
}

// Remove implements [taskdir.FS].
func (d *Disk) Remove(dir taskdir.Dir, files taskdir.Files) error {
	for _, f := range files.List {
		delete(d.Files, dir.Abs(f.Path))
	}
	return nil
}

// Read implements [taskdir.FS], with no limit on the scope.
func (d *Disk) Read(_ taskdir.Scope, abs string) ([]byte, error) {
	text, exists := d.Files[abs]
	if !exists {
		return nil, fs.ErrNotExist
	}
	return []byte(text), nil
}
