package resource

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// OutputPrefix is where the store keeps the inputs of tasks, by address.
const OutputPrefix = "output/"

// endJitter is how far a stored end may be from the true one. A lease's end moves by the time that
// its renewal took, and a restored lease is checked with Vault at once, so that is not worth a write.
const endJitter = time.Minute

type record[M any] struct {
	Value
	Meta M `json:"meta,omitzero"`

	// Installed has the paths of the host at which a file is ours to replace.
	Installed map[string]installed `json:"installed,omitempty"`
}

// Output holds one input of a task in the store and on disk, with whatever else
// (M) its kind must remember. Content is stored before its files are written and
// published only after, so after a crash the store is never behind the disk, and
// a task is never told of a version that it cannot read.
//
// A node embeds an Output and returns [Output.Sync] from its Reconcile.
type Output[M any] struct {
	Env     *Env
	Task    *Task
	Address loop.Address

	record    record[M]
	loaded    bool
	published *Value
	fresh     bool // stored in this process, and not yet written
	rotate    bool
	storedEnd time.Time // the ExpiresAt that the store has
	deferred  bool      // this pass has put off an update

	// inPlace says that the files were as stored, and watched, when the node had had so many pokes.
	inPlace bool
	pokes   uint64
}

// NewOutput returns the output of one of a task's inputs.
func NewOutput[M any](env *Env, t *Task, address loop.Address) Output[M] {
	return Output[M]{Env: env, Task: t, Address: address}
}

// Current returns the stored value, which has no version if there is none yet.
func (o *Output[M]) Current() (Value, M) { return o.record.Value, o.record.Meta }

// Rotate implements [Rotator].
func (o *Output[M]) Rotate(revoke bool) error {
	if revoke {
		return errors.New("--revoke is for a signer or an issuer key")
	}
	o.rotate = true
	return nil
}

// Rotating reports whether a renewal was asked for by hand, and not yet made.
func (o *Output[M]) Rotating() bool { return o.rotate }

// Defer says that this pass puts off an update, and that the value is outdated meanwhile.
func (o *Output[M]) Defer() { o.deferred, o.record.Outdated = true, true }

// Drop implements [loop.Dropper].
func (o *Output[M]) Drop(context.Context) { o.Env.Watch(o.Address) }

// Sync loads the record, lets update act on it, and then puts the files in place
// and publishes them. The last good value stands whatever update returns.
func (o *Output[M]) Sync(p *loop.Pass, update func() loop.Result) loop.Result {
	if err := o.load(); err != nil {
		return loop.Result{Err: err}
	}
	o.deferred = false
	result := update()
	if result.Err == nil && result.Waiting == nil && !o.deferred {
		o.record.Outdated = false
	}
	if o.record.Version == 0 {
		return result
	}
	if err := o.keepInPlace(p); err != nil {
		result.Err, result.Passive = err, false
		// A failed replacement leaves the old files whole, but a failed repair leaves
		// nothing that a task could start on.
		if !o.fresh {
			result.Withdraw, o.published = true, nil
		}
		return result
	}
	if o.record.Answer.Absent {
		result.Withdraw, o.published = true, nil
		return result
	}
	if o.published == nil || !reflect.DeepEqual(*o.published, o.record.Value) {
		value := o.record.Value
		o.published = &value
	}
	result.Output = o.published
	return result
}

func (o *Output[M]) load() error {
	if o.loaded {
		return nil
	}
	_, err := o.Env.Store.Get(OutputPrefix+string(o.Address), &o.record)
	if errors.Is(err, store.ErrDamaged) {
		o.Env.Emit(event.Event{Address: o.Address, Type: event.Warning, Reason: event.RecordDamaged, Form: "making {label} afresh: {error}", Label: o.label(), Err: err})
		o.record, err = record[M]{}, nil
	}
	o.loaded, o.record.Outdated, o.storedEnd = err == nil, true, o.record.ExpiresAt
	return err
}

// keepInPlace looks at the disk only if the content is new or the watch has fired, as most
// passes are about something else. No watch fires when a neighbour's start changes who may read.
func (o *Output[M]) keepInPlace(p *loop.Pass) error {
	pokes := p.Pokes()
	if o.inPlace && !o.fresh && pokes == o.pokes && !o.Task.Dir.FollowsNeighbours(o.record.Files) {
		return nil
	}
	err := o.write()
	o.inPlace, o.pokes = err == nil, pokes
	return err
}

func (o *Output[M]) write() error {
	files := o.record.Files
	if err := o.Task.Prepare(o.Env.Files); err != nil || len(files.List) == 0 {
		return err
	}
	paths := make([]string, len(files.List))
	for i, f := range files.List {
		paths[i] = o.Task.Dir.Abs(f.Path)
	}
	if !o.fresh {
		// Our own write needs no look; anyone's after this does.
		o.Env.Watch(o.Address, append(paths, o.installPaths()...)...)
	}
	wrote, err := o.Env.Files.Put(o.Task.Dir, files)
	if err != nil {
		return err
	}
	if wrote && !o.fresh {
		o.Env.Emit(event.Event{Address: o.Address, Type: event.Repaired, Form: "put back {label}: its file was missing or altered", Label: o.label()})
		if err := o.Env.Files.Create(o.Task.Dir, o.Task.Owner); err != nil {
			return err
		}
	}
	if err := o.install(); err != nil || !o.fresh {
		return err
	}
	o.fresh = false
	return o.write()
}

// Update is new content for an [Output].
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
func (o *Output[M]) Commit(u Update[M]) error {
	old := o.record
	next := record[M]{Value{Version: old.Version, Chain: old.Chain, Content: u.Content}, u.Meta, old.Installed}
	changed := old.Version == 0 || !old.sameBytes(u.Content)
	if old.Version == 0 || (changed && !u.Quiet) {
		next.Version = old.Version.Next(o.Env.Now())
		next.Chain = event.ChainOf(slices.Insert(slices.Clone(u.Why), 0, event.InputChanged.Because(o.Task.Shorten(o.Address)+" "+u.Verb))...)
	}
	old.Outdated, old.Unknown, old.Denied = false, false, false
	// An end that has moved closer is stored, as after a crash the later one would count.
	shortened := !next.ExpiresAt.IsZero() && next.ExpiresAt.Add(endJitter).Before(o.storedEnd)
	if shortened || !reflect.DeepEqual(old, next) {
		// Removing first is safe: a crash now has the old record put them back.
		o.inPlace = false
		if err := o.Env.Files.Remove(o.Task.Dir, abandoned(old.Files, next.Files)); err != nil {
			return err
		}
		if err := o.Env.Store.Put(OutputPrefix+string(o.Address), next); err != nil {
			return err
		}
		o.fresh, o.storedEnd = true, next.ExpiresAt
	}
	o.record, o.rotate = next, false
	if !changed {
		return nil
	}
	if old.Version == 0 {
		u.Type = event.Created
	}
	o.Env.Emit(event.Event{Address: o.Address, Type: u.Type, Form: "{verb} {label}: {cause}", Verb: u.Verb, Label: o.label(), Causes: u.Why})
	return nil
}

// Amend changes what is published with no write to the store. It is for what a
// node can work out again from its inputs, such as the end of a renewed lease.
func (o *Output[M]) Amend(change func(*Value)) { change(&o.record.Value) }

// Issued returns the verb for a new credential.
func (o *Output[M]) Issued() string {
	if o.record.Version == 0 {
		return "issued"
	}
	return "renewed"
}

func (o *Output[M]) label() string {
	return o.Task.Label + "/" + o.Task.Shorten(o.Address)
}

func (c Content) sameBytes(other Content) bool {
	return maps.Equal(c.Env, other.Env) && reflect.DeepEqual(c.Answer, other.Answer) &&
		slices.EqualFunc(c.Files.List, other.Files.List, func(a, b taskdir.File) bool {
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
