// Package file is the source for watched files. A file has one node however many
// read it, so that a change reaches all of its readers as one.
package file

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

const kind = "file"

// Read reads a file for a template: a relative path is taken from the task
// directory. A file that another resource writes is read from that resource, which
// makes it an input.
func Read(env *resource.Env, p *loop.Pass, t *resource.Task, q query.Query) loop.Input[resource.Value] {
	return read(env, p, t, request{abs: locate(t, q.Path), alias: q.Alias})
}

// ReadAsTask is Read for a path that the task may have chosen. It reads only what the task's user could.
func ReadAsTask(env *resource.Env, p *loop.Pass, t *resource.Task, q query.Query) loop.Input[resource.Value] {
	return read(env, p, t, request{abs: locate(t, q.Path), alias: q.Alias, asTask: true})
}

// IsOwn reports whether a path, as Read takes it, is in the task's directories.
func IsOwn(t *resource.Task, name string) bool {
	_, inside := t.Dir.Rel(locate(t, name))
	return inside
}

// Writer returns the resource that writes the file at a path, as Read takes it, or "".
func Writer(t *resource.Task, name string) loop.Address { return t.Writers[locate(t, name)] }

// Named reads a file that the job file itself names. A relative path is looked
// for beside the job file, then in the task directory.
func Named(env *resource.Env, p *loop.Pass, t *resource.Task, name string) loop.Input[resource.Value] {
	return search(env, p, t, name, true)
}

// Source is Named for the text of a template, which is held to the folders that
// templates may read. One that has the name of its destination is beside the job file.
// An artifact that has the file comes before either place.
func Source(env *resource.Env, p *loop.Pass, t *resource.Task, name, destination string) loop.Input[resource.Value] {
	if in, found := fromTree(p, t, name, destination); found {
		return in
	}
	if name == destination {
		return read(env, p, t, request{abs: filepath.Join(t.Job.Dir, name)})
	}
	return search(env, p, t, name, false)
}

// InTree returns the task-relative path of a template's source, and whether the task's tree may supply it.
func InTree(t *resource.Task, name, destination string) (string, bool) {
	if t.InTree == nil {
		return "", false
	}
	rel, inside := t.Dir.Rel(locate(t, name))
	return rel, inside && t.InTree(rel) && (rel == destination || Writer(t, name) == "")
}

// fromTree never reads the task's copy of the file, which the task may have changed.
func fromTree(p *loop.Pass, t *resource.Task, name, destination string) (in loop.Input[resource.Value], found bool) {
	rel, possible := InTree(t, name, destination)
	if !possible {
		return in, false
	}
	if in = loop.Read[resource.Value](p, t.Tree); in.Value == nil {
		return in, true
	}
	text, found := in.Value.Originals[rel]
	switch {
	case !found && (in.Value.Outdated || in.Value.Upcoming != nil):
		in.Value = nil // it may be among the files to come
	case found || in.Value.Unknown:
		in.Value = &resource.Value{Version: resource.VersionOf(text), Content: resource.Content{Answer: query.Answer{Text: text}}, Unknown: in.Value.Unknown}
		in.Err, in.Waiting = nil, nil
	default:
		return in, false
	}
	return in, true
}

func search(env *resource.Env, p *loop.Pass, t *resource.Task, name string, anywhere bool) loop.Input[resource.Value] {
	inTask := locate(t, name)
	if filepath.IsAbs(name) || t.Writers[inTask] != "" {
		return read(env, p, t, request{abs: inTask, anywhere: anywhere})
	}
	_, inside := t.Dir.Rel(inTask)
	besideJob := request{abs: filepath.Join(t.Job.Dir, name), anywhere: anywhere}
	// As with ../alloc/x. A node for a place that was never meant would stay in the graph, denied.
	if inside && !filepath.IsLocal(name) {
		if _, err := env.Files.Read(besideJob.scope(env, t), besideJob.abs); errors.Is(err, taskdir.ErrOutside) {
			return read(env, p, t, request{abs: inTask, anywhere: anywhere})
		}
	}
	beside := read(env, p, t, besideJob)
	absent := beside.Value != nil && beside.Value.Answer.Absent
	if !inside || (!absent && !errors.Is(beside.Err, taskdir.ErrOutside)) {
		return beside
	}
	if in := read(env, p, t, request{abs: inTask, anywhere: anywhere}); in.Value == nil || !in.Value.Answer.Absent || !absent {
		return in
	}
	return beside
}

// locate returns the path on this host of a path as the task would write it.
func locate(t *resource.Task, name string) string {
	if !path.IsAbs(name) && !filepath.IsAbs(name) {
		return t.Dir.Abs(path.Clean(name))
	}
	for seen, rel := range map[string]string{t.Instance.TaskDir: "local", t.Instance.SecretsDir: "secrets", t.Instance.AllocDir: "../alloc"} {
		if rest, ok := strings.CutPrefix(path.Clean(name), seen+"/"); ok {
			return t.Dir.Abs(path.Join(rel, rest))
		}
	}
	return filepath.Clean(name)
}

type request struct {
	abs      string
	alias    string // if set, it is shown in place of the path
	anywhere bool
	asTask   bool
}

func (r request) scope(env *resource.Env, t *resource.Task) taskdir.Scope {
	scope := taskdir.Scope{Folders: append([]string{t.Job.Dir}, env.AllowRead...), Deny: env.DenyRead}
	if _, inside := t.Dir.Rel(r.abs); inside {
		scope.Task, scope.User, scope.AsUser = t.Dir, t.Spec.User, r.asTask
	} else {
		scope.Anywhere = r.anywhere
	}
	return scope
}

func read(env *resource.Env, p *loop.Pass, t *resource.Task, r request) loop.Input[resource.Value] {
	abs := r.abs
	rel, inside := t.Dir.Rel(abs)
	if writer := t.Writers[abs]; writer != "" && inside {
		return fromWriter(loop.Read[resource.Value](p, writer), rel)
	}

	// Readers share a node only if they may read the same places.
	scope := r.scope(env, t)
	label, address := abs, loop.Address(t.Job.Name).Child(kind, abs)
	if short, err := filepath.Rel(t.Job.Dir, abs); err == nil && filepath.IsLocal(short) {
		label = short
	}
	if inside {
		label, address = rel, t.Child(kind, rel)
	} else if r.anywhere {
		address = loop.NewAddress(kind, abs)
	}
	if r.alias != "" {
		label, address = r.alias, t.Child(kind, r.alias)
	}
	if scope.AsUser {
		address = t.Child(kind, "as-task:"+label)
	}
	return loop.Need[resource.Value](p, loop.Demand{Address: address, Kind: kind, New: func() loop.Node {
		return &node{env: env, address: address, path: abs, label: label, alias: r.alias, scope: scope}
	}})
}

// fromWriter narrows a resource's value to the one file.
func fromWriter(in loop.Input[resource.Value], rel string) loop.Input[resource.Value] {
	if in.Value == nil {
		return in
	}
	value := *in.Value
	value.Answer = query.Answer{Text: value.File(rel), FromTask: value.Answer.FromTask}
	// Its own trouble is the writer's to report. The file is what it is.
	in.Value, in.Err, in.Waiting = &value, nil, nil
	return in
}

type node struct {
	env         *resource.Env
	address     loop.Address
	path, label string
	alias       string
	scope       taskdir.Scope
	output      *resource.Value
}

func (n *node) Reconcile(context.Context, *loop.Pass) loop.Result {
	n.env.Watch(n.address, n.path)
	n.scope.Volumes = n.env.Volumes()
	text, err := n.env.Files.Read(n.scope, n.path)
	inVolume := n.scope.Volumes.Holder(n.path) != ""
	if err != nil && n.alias != "" {
		err = n.withoutPath(err)
	}
	value := &resource.Value{Version: resource.VersionOf(text), Chain: event.ChainOf(event.Changed("file " + n.label))}
	switch {
	case err == nil:
		value.Answer = query.Answer{Text: text, FromTask: n.scope.Task.Path != "" || inVolume}
	case errors.Is(err, fs.ErrNotExist):
		value.Version, value.Answer.Absent = resource.AbsentVersion, true
	case errors.Is(err, taskdir.ErrOutside) && slices.Contains(n.scope.Deny, n.path):
		return loop.Result{Err: fmt.Errorf("%w: file %s is one of the engine's own, which no job may read", fault.ErrDenied, n.label)}
	case errors.Is(err, taskdir.ErrOutside) && inVolume:
		return loop.Result{Err: fmt.Errorf("%w: file %s is in a volume, whose folder needs --allow-read, and which no link may lead out of", fault.ErrDenied, cmp.Or(n.alias, n.path))}
	case errors.Is(err, taskdir.ErrOutside):
		return loop.Result{Err: fmt.Errorf("%w: %w; pass its folder with --allow-read", fault.ErrDenied, err)}
	case errors.Is(err, taskdir.ErrClosed):
		return loop.Result{Err: fmt.Errorf("%w: file %s: a task can choose what is read here, and the task's user may not read that file", fault.ErrDenied, n.label)}
	case errors.Is(err, fs.ErrPermission):
		return loop.Result{Err: fmt.Errorf("%w: file %s is not readable by the user that runs reconcile", fault.ErrDenied, cmp.Or(n.alias, n.path))}
	default:
		return loop.Result{Err: err}
	}
	if n.output == nil || n.output.Version != value.Version {
		// Each job has a node of its own for a file.
		value.Origins = []resource.Origin{{Name: "file " + n.path, State: value.Version}}
		n.output = value
	}
	return loop.Result{Output: n.output}
}

func (n *node) withoutPath(err error) error {
	for _, reason := range []error{fs.ErrNotExist, fs.ErrPermission, taskdir.ErrOutside, taskdir.ErrClosed} {
		if errors.Is(err, reason) {
			return fmt.Errorf("file %s: %w", n.alias, reason)
		}
	}
	return fmt.Errorf("file %s cannot be read", n.alias)
}

func (n *node) Drop(context.Context) { n.env.Watch(n.address) }
