package consul

import (
	"context"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

type unasked struct{}

func (unasked) Watch(_ context.Context, _ *loop.Pass, w Watch) {
	w.Report(query.Answer{}, 0, resource.ErrNotAsked)
}

func TestQueryThatIsNotAskedGivesTheStoredAnswerOrUnknown(t *testing.T) {
	s, err := store.Open(&store.Memory{}, store.NewKey())
	must.NoError(t, err)
	stored := resource.Value{Version: 5, Remote: true, Content: resource.Content{Answer: query.Answer{Text: []byte("kept")}}}
	must.NoError(t, s.Put(resource.SourcePrefix+"consul.key.old", stored))

	l := loop.New(time.Now, func(_, _ loop.View) {})
	source := Source(&resource.Env{Now: time.Now, Log: hclog.NewNullLogger(), Store: s}, unasked{}, l.Poke)
	var specs []loop.Spec
	for _, key := range []string{"new", "old"} {
		d := source(nil, query.Query{Kind: query.ConsulKey, Path: key})
		specs = append(specs, loop.Spec{Address: d.Address, Node: d.New()})
	}
	l.Apply(specs)
	must.True(t, l.Drain(t.Context()).IsZero())
	must.Eq(t, resource.Value{Unknown: true}, *l.Views()[0].Output.(*resource.Value))
	must.Eq(t, stored, *l.Views()[1].Output.(*resource.Value))
}
