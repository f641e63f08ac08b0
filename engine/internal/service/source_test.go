package service

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/query"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/shared"
	"github.com/reconcile/reconcile/engine/internal/store"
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
		s, err := shared.OpenEmbedded(local, func(...string) {})
		must.NoError(t, err)
		for _, host := range hosts {
			s.Announce(shared.Services+host+"/x", fmt.Appendf(nil, `{"format":1,"name":"api","node":%q}`, host))
		}
		s.Announce(shared.Services+"future/x", []byte(`{"format":2,"name":"api"}`))
		env := &resource.Env{Now: time.Now, Log: hclog.NewNullLogger(), Store: local, Shared: unwell{s, health}, Node: "self"}
		d := Source(env)(nil, query.Query{Kind: query.Service, Path: "api"})
		l := loop.New(time.Now, func(_, _ loop.View) {})
		l.Apply(append(New(env, nil), loop.Spec{Address: d.Address, Node: d.New()}))
		l.Drain(t.Context())
		return l.Views()[1]
	}

	// What this host's last engine announced is not taken on trust.
	before := run(nil, "b", "a", "self").Output.(*resource.Value)
	must.Eq(t, []query.Registration{{Name: "api", Node: "a"}, {Name: "api", Node: "b"}}, before.Answer.Registrations)

	must.Nil(t, run(shared.ErrSyncing).Output)
	outage := errors.New("cut off")
	during := run(outage)
	must.ErrorIs(t, during.Err, outage)
	must.Eq(t, before, during.Output.(*resource.Value))
	must.SliceLen(t, 1, run(nil, "a").Output.(*resource.Value).Answer.Registrations)
}
