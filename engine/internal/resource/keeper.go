package resource

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// OutputPrefix is where the store keeps the inputs of tasks, by address.
const OutputPrefix = "output/"

type record[M any] struct {
	Value
	Meta M `json:"meta,omitzero"`
}

// Keeper holds one input of a task in the store and on disk, with whatever else
// (M) its kind must remember. Content is stored before its files are written and
// published only after, so after a crash the store is never behind the disk, and
// a task is never told of a version that it cannot read.
//
// A node embeds a Keeper and returns [Keeper.Keep] from its Reconcile.
type Keeper[M any] struct {
	Env     *Env
	Task    *Task
	Address loop.Address

	record    record[M]
	loaded    bool
	published *Value
	fresh     bool // stored in this process, and not yet written
	rotate    bool
}

// NewKeeper returns the keeper of one of a task's inputs.
func NewKeeper[M any](env *Env, t *Task, kind, name string) Keeper[M] {
	return Keeper[M]{Env: env, Task: t, Address: t.Child(kind, name)}
}

// Current returns the stored value, which has no version if there is none yet.
func (k *Keeper[M]) Current() (Value, M) { return k.record.Value, k.record.Meta }

// Rotate implements [Rotator].
func (k *Keeper[M]) Rotate(revoke bool) error {
	if revoke {
		return errors.New("--revoke is for a signer or an issuer key")
	}
	k.rotate = true
	return nil
}

// Rotating reports whether a renewal was asked for by hand, and not yet made.
func (k *Keeper[M]) Rotating() bool { return k.rotate }

// Drop implements [loop.Dropper].
func (k *Keeper[M]) Drop(context.Context) { k.Env.Watch(k.Address) }

// Keep loads the record, lets update act on it, and then puts the files in place
// and publishes them. The last good value stands whatever update returns.
func (k *Keeper[M]) Keep(update func() loop.Result) loop.Result {
	if err := k.load(); err != nil {
		return loop.Result{Err: err}
	}
	result := update()
	if result.Err == nil && result.Waiting == nil {
		k.record.Outdated = false
	}
	if k.record.Version == 0 {
		return result
	}
	if err := k.write(); err != nil {
		result.Err, result.Passive = err, false
		// A failed replacement leaves the old files whole, but a failed repair leaves
		// nothing that a task could start on.
		if !k.fresh {
			result.Withdraw, k.published = true, nil
		}
		return result
	}
	if k.record.Answer.Absent {
		result.Withdraw, k.published = true, nil
		return result
	}
	if k.published == nil || !reflect.DeepEqual(*k.published, k.record.Value) {
		value := k.record.Value
		k.published = &value
	}
	result.Output = k.published
	return result
}

func (k *Keeper[M]) load() error {
	if k.loaded {
		return nil
	}
	_, err := k.Env.Store.Get(OutputPrefix+string(k.Address), &k.record)
	if errors.Is(err, store.ErrDamaged) {
		k.Env.Emit(event.Event{Address: k.Address, Type: event.Warning, Reason: event.RecordDamaged, Form: "making {label} afresh: {error}", Label: k.label(), Err: err})
		k.record, err = record[M]{}, nil
	}
	k.loaded, k.record.Outdated = err == nil, true
	return err
}

func (k *Keeper[M]) write() error {
	files := k.record.Files
	if err := k.Task.Prepare(k.Env.Files); err != nil || len(files.List) == 0 {
		return err
	}
	paths := make([]string, len(files.List))
	for i, f := range files.List {
		paths[i] = k.Task.Dir.Abs(f.Path)
	}
	if !k.fresh {
		// Our own write needs no look; anyone's after this does.
		k.Env.Watch(k.Address, paths...)
	}
	wrote, err := k.Env.Files.Put(k.Task.Dir, files)
	if err != nil {
		return err
	}
	if k.fresh {
		k.fresh = false
		return k.write()
	}
	if !wrote {
		return nil
	}
	k.Env.Emit(event.Event{Address: k.Address, Type: event.Repaired, Form: "put back {label}: its file was missing or altered", Label: k.label()})
	return k.Env.Files.Create(k.Task.Dir, k.Task.Owner)
}

// Update is new content for a [Keeper].
type Update[M any] struct {
	Content
	Meta M

	// Type and Verb say what was done, as Renewed and "renewed". The first content
	// is always Created.
	Type event.Type
	Verb string

	// Why is the chain of causes, nearest first.
	Why []event.Cause

	// Quiet content keeps its version, and so owes the task no action.
	Quiet bool
}

// Commit stores an update. The same bytes again keep their version, and are
// stored only if something else about them changed.
func (k *Keeper[M]) Commit(u Update[M]) error {
	old := k.record
	next := record[M]{Value{Version: old.Version, Chain: old.Chain, Content: u.Content}, u.Meta}
	changed := old.Version == 0 || !old.sameBytes(u.Content)
	if old.Version == 0 || (changed && !u.Quiet) {
		next.Version = old.Version.Next(k.Env.Now())
		next.Chain = event.ChainOf(slices.Insert(slices.Clone(u.Why), 0, event.InputChanged.Because(k.Task.Shorten(k.Address)+" "+u.Verb))...)
	}
	old.Outdated, old.Unknown = false, false
	if !reflect.DeepEqual(old, next) {
		// Removing first is safe: a crash now has the old record put them back.
		if err := k.Env.Files.Remove(k.Task.Dir, abandoned(old.Files, next.Files)); err != nil {
			return err
		}
		if err := k.Env.Store.Put(OutputPrefix+string(k.Address), next); err != nil {
			return err
		}
		k.fresh = true
	}
	k.record, k.rotate = next, false
	if !changed {
		return nil
	}
	if old.Version == 0 {
		u.Type = event.Created
	}
	k.Env.Emit(event.Event{Address: k.Address, Type: u.Type, Form: "{verb} {label}: {cause}", Verb: u.Verb, Label: k.label(), Causes: u.Why})
	return nil
}

// Amend changes what is published with no write to the store. It is for what a
// node can work out again from its inputs, such as the end of a renewed lease.
func (k *Keeper[M]) Amend(change func(*Value)) { change(&k.record.Value) }

// Issued returns the verb for a new credential.
func (k *Keeper[M]) Issued() string {
	if k.record.Version == 0 {
		return "issued"
	}
	return "renewed"
}

func (k *Keeper[M]) label() string {
	return k.Task.Label + "/" + k.Task.Shorten(k.Address)
}

func (c Content) sameBytes(o Content) bool {
	return maps.Equal(c.Env, o.Env) && reflect.DeepEqual(c.Answer, o.Answer) &&
		slices.EqualFunc(c.Files.List, o.Files.List, func(a, b taskdir.File) bool {
			return a.Path == b.Path && bytes.Equal(a.Data, b.Data)
		})
}

// abandoned returns the files of old that next does not replace. A folder that
// stays tidies itself when it is written.
func abandoned(old, next taskdir.Files) taskdir.Files {
	if old.Folder != "" && old.Folder == next.Folder {
		return taskdir.Files{}
	}
	old.List = slices.DeleteFunc(slices.Clone(old.List), func(f taskdir.File) bool {
		return slices.ContainsFunc(next.List, func(n taskdir.File) bool { return n.Path == f.Path })
	})
	return old
}
