package resource_test

import (
	"context"
	"errors"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/resourcetest"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

type output struct {
	*resourcetest.World
	resource.Output[string]
}

func newOutput(w *resourcetest.World) *output {
	return &output{w, resource.NewOutput[string](w.Env, w.Task, w.Task.Child("k", "n"))}
}

type nodeFunc func(*loop.Pass) loop.Result

func (f nodeFunc) Reconcile(_ context.Context, p *loop.Pass) loop.Result { return f(p) }

// sync gives the output one pass, which is no poke.
func (o *output) sync(update func() loop.Result) (result loop.Result) {
	o.Loop.Apply([]loop.Spec{{Address: o.Address, Node: nodeFunc(func(p *loop.Pass) loop.Result {
		result = o.Sync(p, update)
		return loop.Result{}
	})}})
	o.Loop.Drain(context.Background())
	return result
}

// put syncs with new content, and returns the version that is published, if any.
func (o *output) put(path, text string, quiet bool) (resource.Version, loop.Result) {
	result := o.sync(func() loop.Result {
		files := taskdir.Files{List: []taskdir.File{o.World.Task.Secret(path, []byte(text))}}
		return loop.Result{Err: o.Commit(resource.Update[string]{Content: resource.Content{Files: files}, Meta: "meta", Type: event.Updated, Quiet: quiet})}
	})
	if v, ok := result.Output.(*resource.Value); ok {
		return v.Version, result
	}
	return 0, result
}

func (o *output) abs(path string) string { return o.World.Task.Dir.Abs(path) }

func TestOnlyNewBytesMakeANewVersionAndNoneRepeats(t *testing.T) {
	o := newOutput(resourcetest.New(t))
	a, _ := o.put("f", "a", false)
	same, _ := o.put("f", "a", false)
	b, _ := o.put("f", "b", false)
	back, _ := o.put("f", "a", false)
	quiet, _ := o.put("f", "c", true)
	must.Eq(t, a, same)
	must.True(t, 0 < a && a < b && b < back)
	must.Eq(t, back, quiet)
	must.Eq(t, "c", o.Disk.Files[o.abs("f")])
	must.Eq(t, event.Created, o.Events[0].Type)
	must.Len(t, 4, o.Events)
}

func TestLastGoodValueIsPutBackAfterARestartWhateverFails(t *testing.T) {
	w := resourcetest.New(t)
	version, _ := newOutput(w).put("f", "a", false)
	clear(w.Disk.Files)

	o, outage := newOutput(w), errors.New("outage")
	result := o.sync(func() loop.Result { return loop.Result{Err: outage} })
	must.ErrorIs(t, result.Err, outage)
	value := result.Output.(*resource.Value)
	must.Eq(t, version, value.Version)
	must.True(t, value.Outdated)
	must.Eq(t, "a", w.Disk.Files[o.abs("f")])
	must.Eq(t, event.Repaired, w.Events[len(w.Events)-1].Type)
	_, meta := o.Current()
	must.Eq(t, "meta", meta)
}

func TestWhatIsNotOnDiskIsNotPublished(t *testing.T) {
	o := newOutput(resourcetest.New(t))
	o.put("f", "a", false)
	o.Disk.Err = errors.New("full")
	version, result := o.put("f", "b", false)
	must.ErrorIs(t, result.Err, o.Disk.Err)
	must.Zero(t, version)
	must.False(t, result.Withdraw) // the old file is still whole

	full := o.Disk.Err
	o.Disk.Err = nil
	version, _ = o.put("f", "b", false)
	must.Positive(t, version)

	clear(o.Disk.Files)
	o.Loop.Poke(o.Address) // as the watch does
	o.Disk.Err = full
	_, result = o.put("f", "b", false)
	must.True(t, result.Withdraw)
}

func TestDiskIsLookedAtOnlyAfterAPokeAndThenUntilItIsRight(t *testing.T) {
	o := newOutput(resourcetest.New(t))
	o.put("f", "a", false)
	o.Disk.Err = errors.New("broken")
	_, result := o.put("f", "a", false)
	must.NoError(t, result.Err)

	clear(o.Disk.Files)
	o.Loop.Poke(o.Address)
	_, result = o.put("f", "a", false)
	must.ErrorIs(t, result.Err, o.Disk.Err)

	o.Disk.Err = nil
	o.put("f", "a", false)
	must.Eq(t, "a", o.Disk.Files[o.abs("f")])
}

func TestPrivateFileInTheSharedFolderIsLookedAtInEveryPass(t *testing.T) {
	o := newOutput(resourcetest.New(t))
	files := taskdir.Files{List: []taskdir.File{{Path: "../alloc/f", Data: []byte("a"), Mode: 0o600, Private: true}}}
	must.NoError(t, o.sync(func() loop.Result {
		return loop.Result{Err: o.Commit(resource.Update[string]{Content: resource.Content{Files: files}})}
	}).Err)

	clear(o.Disk.Files)
	o.sync(func() loop.Result { return loop.Result{} })
	must.Eq(t, "a", o.Disk.Files[o.abs("../alloc/f")])
}

// fullBackend refuses writes once it has an error.
type fullBackend struct {
	store.Memory
	err error
}

func (b *fullBackend) Commit(changes []store.Change) error {
	if b.err != nil {
		return b.err
	}
	return b.Memory.Commit(changes)
}

func TestFileIsPutBackInThePassThatFailsToMoveIt(t *testing.T) {
	w, backend := resourcetest.New(t), new(fullBackend)
	s, err := store.Open(backend, store.Key{})
	must.NoError(t, err)
	w.Env.Store = s
	o := newOutput(w)
	o.put("old", "a", false)
	backend.err = errors.New("full")

	version, result := o.put("new", "a", false)
	must.Error(t, result.Err)
	must.Positive(t, version)
	must.Eq(t, "a", o.Disk.Files[o.abs("old")])
}

func TestMovedFileLeavesNoCopy(t *testing.T) {
	o := newOutput(resourcetest.New(t))
	o.put("old", "a", false)
	o.put("new", "a", false)
	must.Eq(t, map[string]string{o.abs("new"): "a"}, o.Disk.Files)
}

func TestRetiredInputRemovesItsFileUnlessAnotherWritesIt(t *testing.T) {
	for writer, files := range map[loop.Address]int{"": 0, "another": 1} {
		w := resourcetest.New(t)
		o := newOutput(w)
		o.put("f", "a", false)
		w.Loop.Apply([]loop.Spec{{Address: o.Address, Node: &resource.Retired{
			Env: w.Env, Address: o.Address, Task: w.Task.Address, Dir: w.Task.Dir, Writers: map[string]loop.Address{o.abs("f"): writer},
		}}})
		w.Loop.Drain(t.Context())
		must.MapLen(t, files, w.Disk.Files)
		records, err := w.Env.Store.Keys(resource.OutputPrefix)
		must.NoError(t, err)
		must.SliceEmpty(t, records)
	}
}
