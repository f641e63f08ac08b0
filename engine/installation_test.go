package engine

import (
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/state/store"
)

func TestUUIDsAreTheInstallationsOwn(t *testing.T) {
	jobs, report, err := loadToRun(t.Context(), offlineInput(t, map[string]string{"job.hcl": jobWith("env { KEY = uuidv4() }")}))
	must.NoError(t, err)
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
	key := func(l Location, local *store.Store) string {
		keyed, err := l.withSecret(jobs, report, local)
		must.NoError(t, err)
		return keyed.List[0].Groups[0].Tasks[0].Env["KEY"]
	}

	local, keyFile := newStore(), newKeyFile()
	fork, err := local.Fork()
	must.NoError(t, err)
	alone := key(Location{}, local)
	must.Eq(t, alone, key(Location{}, fork))

	fleet := key(Location{Store: "etcd://a.invalid:1/shop", KeyFile: keyFile}, newStore())
	must.Eq(t, fleet, key(Location{Store: "etcd://b.invalid:2,a.invalid:1/shop/", KeyFile: keyFile}, newStore()))

	must.MapLen(t, 6, map[string]bool{
		jobs.List[0].Groups[0].Tasks[0].Env["KEY"]: true, alone: true, fleet: true,
		key(Location{KeyFile: keyFile}, newStore()):                                        true,
		key(Location{Store: "etcd://a.invalid:1/other", KeyFile: keyFile}, newStore()):     true,
		key(Location{Store: "etcd://a.invalid:1/shop", KeyFile: newKeyFile()}, newStore()): true,
	})
}
