package inspect_test

import (
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/inspect"
	"github.com/reconcile/reconcile/engine/internal/state"
	"github.com/reconcile/reconcile/engine/internal/state/etcd"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/plugins/host"
)

func TestUUIDsAreTheInstallationsOwn(t *testing.T) {
	in := offlineInput(t, map[string]string{"job.hcl": jobWith("env { KEY = uuidv4() }")})
	files := inspect.Load(t.Context(), in.Paths, in.Options, host.Config{Builtins: in.Drivers.Builtins}, inspect.Checks{})
	must.NoError(t, files.Err())
	newStore := func() *store.Store {
		s, err := store.Open(&store.Memory{}, store.NewKey())
		must.NoError(t, err)
		return s
	}
	newKeyFile := func() string {
		path := filepath.Join(t.TempDir(), "key")
		_, err := store.CreateKey(path)
		must.NoError(t, err)
		return path
	}
	key := func(l state.Location, local *store.Store) string {
		keyed, err := files.Jobs(l, local)
		must.NoError(t, err)
		return keyed.List[0].Groups[0].Tasks[0].Env["KEY"]
	}

	local, keyFile := newStore(), newKeyFile()
	fork, err := local.Fork()
	must.NoError(t, err)
	alone := key(state.Location{}, local)
	must.Eq(t, alone, key(state.Location{}, fork))

	fleet := key(state.Location{Store: etcd.Config{URL: "etcd://a.invalid:1/shop"}, KeyFile: keyFile}, newStore())
	must.Eq(t, fleet, key(state.Location{Store: etcd.Config{URL: "etcd://b.invalid:2,a.invalid:1/shop/"}, KeyFile: keyFile}, newStore()))

	must.MapLen(t, 6, map[string]bool{
		files.Set.Jobs[0].Groups[0].Tasks[0].Env["KEY"]: true, alone: true, fleet: true,
		key(state.Location{KeyFile: keyFile}, newStore()):                                                          true,
		key(state.Location{Store: etcd.Config{URL: "etcd://a.invalid:1/other"}, KeyFile: keyFile}, newStore()):     true,
		key(state.Location{Store: etcd.Config{URL: "etcd://a.invalid:1/shop"}, KeyFile: newKeyFile()}, newStore()): true,
	})
}
