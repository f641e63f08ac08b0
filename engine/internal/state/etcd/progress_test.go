package etcd

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
)

func TestProgressReachesOnlyTheHostsThatWatchIt(t *testing.T) {
	t.Parallel()
	config := Config{URL: servers.StartEtcd(t, 1).URL("p")}
	a, b, c := join(t, config, Host{Node: "a"}), join(t, config, Host{Node: "b"}), join(t, config, Host{Node: "c"})
	const key = shared.Progress + "s/a"
	a.Announce(key, []byte(`1`))
	b.Announce(shared.Progress+"s/b", []byte(`1`))
	b.Watch("s", shared.Progress+"s/")
	awaitValue(t, b, key, `1`)
	a.Announce(key, []byte(`2`))
	awaitValue(t, b, key, `2`)

	put(t, a, "variables/later", `1`)
	awaitValue(t, c, "variables/later", `1`)
	must.SliceEmpty(t, c.List(shared.Progress))

	b.Watch("s")
	awaitValue(t, b, key, ``)
	awaitValue(t, b, shared.Progress+"s/b", `1`)

	c.Watch("s", shared.Progress+"s/")
	awaitValue(t, c, key, `2`)
	a.Close(true)
	awaitValue(t, c, key, ``)
}
