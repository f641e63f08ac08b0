package template

import (
	"context"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/resourcetest"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

const upgraded = "j/g.0/t/template.local/out"

func TestChangeThatOnlyTheRenderHasSeenIsNoPartOfAnUpgrade(t *testing.T) {
	for text, owesAction := range map[string]bool{"old": false, "new": true} {
		t.Run("a key that is then "+text, func(t *testing.T) {
			w := resourcetest.New(t)
			was, keys := changeKeyInMidPass(t, w, &jobspec.Template{}, text)
			must.Eq(t, owesAction, settle(t, w, keys...) != was)
			must.Eq(t, text, w.Disk.Files[w.Task.Dir.Abs("local/out")])
		})

		t.Run("a service that is then "+text, func(t *testing.T) {
			w := resourcetest.New(t)
			w.Task.Spec.Templates = []*jobspec.Template{{Destination: "local/out", Data: `{{ range nomadService "a" }}{{ .Address }}{{ end }}`}}
			own, all := &fixedAnswer{"old"}, &fixedAnswer{"old"}
			w.Env.Sources = map[query.Kind]resource.Source{query.Service: func(_ *resource.Task, q query.Query) loop.Demand {
				if q.Namespace != query.AnyNamespace {
					return loop.Demand{Address: "service.own"}
				}
				if all.text != text { // the list of all namespaces has yet to hear of it
					all.text = text
					w.Loop.Poke("service.all")
				}
				return loop.Demand{Address: "service.all"}
			}}
			lists := []loop.Spec{{Address: "service.own", Node: own}, {Address: "service.all", Node: all}}
			was := storeAsEdition0(t, w, lists...)

			own.text = text
			must.Eq(t, owesAction, settle(t, w, lists...) != was)
			must.Eq(t, text, w.Disk.Files[w.Task.Dir.Abs("local/out")])
		})

		// The task's text reads through a node of its own, which may be ahead of the engine's.
		t.Run("a task's file that is then "+text, func(t *testing.T) {
			w := resourcetest.New(t)
			w.Task.Spec.Templates = []*jobspec.Template{{Destination: "local/out", Source: "local/text"}}
			w.Disk.Files[w.Task.Dir.Abs("local/text")] = `{{ file "local/in" }}`
			w.Disk.Files[w.Task.Dir.Abs("local/in")] = "old"
			was := storeAsEdition0(t, w)

			w.Env.Files = taskView{Disk: w.Disk, text: text}
			w.Loop = loop.New(w.Env.Now, func(_, _ loop.View) {})
			w.Env.Publish = func(event.Event) { // the engine's node catches up after the render
				w.Disk.Files[w.Task.Dir.Abs("local/in")] = text
				w.Loop.Poke(w.Task.Child("file", "local/in"))
			}
			must.Eq(t, owesAction, settle(t, w) != was)
			must.Eq(t, text, w.Disk.Files[w.Task.Dir.Abs("local/out")])
		})
	}
}

func TestTemplateThatRendersOnceTakesNoChangeInAnUpgrade(t *testing.T) {
	w := resourcetest.New(t)
	was, keys := changeKeyInMidPass(t, w, &jobspec.Template{Once: true}, "new")
	must.Eq(t, was, settle(t, w, keys...))
	must.Eq(t, "old", w.Disk.Files[w.Task.Dir.Abs("local/out")])
}

// changeKeyInMidPass stores an output that holds a key. That is "old" once more, and then text.
func changeKeyInMidPass(t *testing.T, w *resourcetest.World, spec *jobspec.Template, text string) (stored resource.Version, keys []loop.Spec) {
	t.Helper()
	spec.Destination, spec.Data = "local/out", `{{ key "a" }}`
	w.Task.Spec.Templates = []*jobspec.Template{spec}
	var next, later loop.Address = "key.first", "key.first"
	w.Env.Sources = map[query.Kind]resource.Source{query.ConsulKey: func(*resource.Task, query.Query) (d loop.Demand) {
		d.Address, next = next, later
		return d
	}}
	keys = []loop.Spec{{Address: "key.first", Node: &fixedAnswer{"old"}}, {Address: "key.later", Node: &fixedAnswer{text}}}
	stored = storeAsEdition0(t, w, keys...)
	later = "key.later"
	return stored, keys
}

// settle starts the template afresh, and returns the version that it comes to.
func settle(t *testing.T, w *resourcetest.World, others ...loop.Spec) resource.Version {
	t.Helper()
	w.Add(Kind, others...)
	view := w.Settle(t, upgraded)
	must.NoError(t, view.Err)
	must.SliceEmpty(t, view.Waiting)
	return view.Output.(*resource.Value).Version
}

// storeAsEdition0 leaves the template's first output in the store, as the first release wrote it.
func storeAsEdition0(t *testing.T, w *resourcetest.World, others ...loop.Spec) resource.Version {
	t.Helper()
	version := settle(t, w, others...)
	var record struct {
		resource.Value
		Meta rendering `json:"meta"`
	}
	_, err := w.Env.Store.Get(resource.OutputPrefix+upgraded, &record)
	must.NoError(t, err)
	record.Meta.Edition = 0
	must.NoError(t, w.Env.Store.Put(resource.OutputPrefix+upgraded, record))
	return version
}

// fixedAnswer is a key that holds text, and a service at that address.
type fixedAnswer struct{ text string }

func (a *fixedAnswer) Reconcile(context.Context, *loop.Pass) loop.Result {
	answer := query.Answer{Text: []byte(a.text), Registrations: []query.Registration{{Address: a.text}}}
	return loop.Result{Output: &resource.Value{Version: plainVersion(answer), Content: resource.Content{Answer: answer}}}
}

// taskView is a disk on which whatever is read with the task's rights holds text.
type taskView struct {
	*resourcetest.Disk
	text string
}

func (v taskView) Read(scope taskdir.Scope, abs string) ([]byte, error) {
	if scope.AsUser {
		return []byte(v.text), nil
	}
	return v.Disk.Read(scope, abs)
}
