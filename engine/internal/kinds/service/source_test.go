package service

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

type unwell struct {
	shared.Store
	health error
}

func (u unwell) Health() error { return u.health }

func TestOtherHostsServicesOutlastARestartInAnOutage(t *testing.T) {
	local, err := store.Open(&store.Memory{}, store.NewKey())
	must.NoError(t, err)
	// run is one engine, which sees a service "api" on each of hosts.
	run := func(health error, hosts ...string) loop.View {
		s, err := shared.OpenEmbedded(local, func(...loop.Address) {})
		must.NoError(t, err)
		for _, host := range hosts {
			s.Announce(shared.Services+host+"/x", fmt.Appendf(nil, `{"format":1,"name":"api","namespace":"prod","node":%q}`, host))
			s.Announce(shared.Services+host+"/y", fmt.Appendf(nil, `{"format":1,"name":"api","namespace":"staging","node":%q}`, host))
		}
		s.Announce(shared.Services+"c/x", []byte(`{"format":2,"name":"api","namespace":"prod","node":"c","restarting":true}`))
		s.Announce(shared.Services+"future/x", []byte(`{"format":3,"name":"api","namespace":"prod"}`))
		env := &resource.Env{Now: time.Now, Log: hclog.NewNullLogger(), Store: local, Shared: unwell{s, health}, Node: "self"}
		d := Source(env)(&resource.Task{Job: &jobspec.Job{Namespace: "prod"}}, query.Query{Kind: query.Service, Path: "api"})
		l := loop.New(time.Now, func(_, _ loop.View) {})
		l.Apply(append(New(env, nil), loop.Spec{Address: d.Address, Node: d.New()}))
		l.Drain(t.Context())
		return l.Views()[1]
	}

	// What this host's last engine announced is not taken on trust.
	before := run(nil, "b", "a", "self").Output.(*resource.Value)
	must.Eq(t, []query.Registration{{Name: "api", Node: "a", Namespace: "prod"}, {Name: "api", Node: "b", Namespace: "prod"}}, before.Answer.Registrations)
	must.Eq(t, append(before.Answer.Registrations, query.Registration{Name: "api", Node: "c", Namespace: "prod"}), before.Steady.Answer.Registrations)

	must.Nil(t, run(shared.ErrSyncing).Output)
	outage := errors.New("cut off")
	during := run(outage)
	must.ErrorIs(t, during.Err, outage)
	must.Eq(t, before, during.Output.(*resource.Value))
	must.SliceLen(t, 1, run(nil, "a").Output.(*resource.Value).Answer.Registrations)
}

func TestANameWithDotsIsTakenWholeBeforeItIsTakenForATag(t *testing.T) {
	all := []instance{
		{Registration: query.Registration{ID: "1", Name: "api.internal", Tags: []string{"v1"}}},
		{Registration: query.Registration{ID: "2", Name: "internal", Tags: []string{"api", "v1"}}},
	}
	for _, c := range [][3]string{{"api", "internal", "1"}, {"v1.api", "internal", "1"}, {"v1", "internal", "2"}, {"", "internal", "2"}, {"v2.api", "internal", ""}} {
		s, ids := source{query: query.Query{Kind: query.Service, Tag: c[0], Path: c[1]}}, ""
		for _, r := range s.choose(slices.DeleteFunc(slices.Clone(all), s.unwanted), nil) {
			ids += r.ID
		}
		must.Eq(t, c[2], ids, must.Sprint(c))
	}
}
