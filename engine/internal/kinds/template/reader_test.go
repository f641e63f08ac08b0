package template

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

func TestPinnedAnswerIsReadInPlaceOfItsSource(t *testing.T) {
	pinned, other := query.Query{Kind: query.ConsulKey, Path: "a"}, query.Query{Kind: query.ConsulKey, Path: "b"}
	r := &reader{env: &resource.Env{}, inputs: map[query.Query]loop.Input[resource.Value]{}}
	r.pinned = map[query.Query]loop.Input[resource.Value]{pinned: {Value: &resource.Value{Version: 7}}}

	must.NoError(t, r.ask(pinned).Err)
	must.ErrorContains(t, r.ask(other).Err, "has no source")
	must.Eq(t, []read{{Query: pinned, Version: 7}, {Query: other}}, r.reads())
}

func TestPinnedAnswerReachesAConfinedTemplateOnlyIfItMayAsk(t *testing.T) {
	key, variable := query.Query{Kind: query.ConsulKey, Path: "a"}, query.Query{Kind: query.Env, Path: "A"}
	answer := loop.Input[resource.Value]{Value: &resource.Value{Version: 7}}
	r := &reader{confined: true, inputs: map[query.Query]loop.Input[resource.Value]{}}
	r.pinned = map[query.Query]loop.Input[resource.Value]{key: answer, variable: answer}

	must.ErrorIs(t, r.ask(key).Err, fault.ErrDenied)
	must.EqOp(t, answer.Value, r.ask(variable).Value)
}
