package control

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/task"
)

func TestAnEndingNamesOneResourceInEachInstanceThatItFits(t *testing.T) {
	addresses := []loop.Address{"shop/web.10/a/identity.x", "shop/web.2/a/identity.x", "shop/db.0/b/identity.x", "shop/db.0/b/template.local/a.conf", "signer.main"}
	for ending, want := range map[string][]loop.Address{
		"a/identity.x":          {"shop/web.2/a/identity.x", "shop/web.10/a/identity.x"},
		"web.2/a/identity.x":    {"shop/web.2/a/identity.x"},
		"template.local/a.conf": {"shop/db.0/b/template.local/a.conf"},
		"signer.main":           {"signer.main"},
		"dentity.x":             nil,
	} {
		got, err := Match(addresses, ending)
		must.NoError(t, err)
		must.Eq(t, want, got, must.Sprint(ending))
	}
	_, err := Match(addresses, "identity.x")
	must.EqError(t, err, `"identity.x" could be any of: shop/db/b/identity.x, shop/web/a/identity.x`)
}

func TestAnEndingSelectsATaskAnInstanceAGroupOrAJob(t *testing.T) {
	tasks := []loop.Address{"shop/api.0/proxy", "shop/api.1/proxy", "shop/api.1/app", "shop/db.0/app", "web/web.0/web", "web/web.0/side", "web/shop.0/x"}
	const all = task.AnyIndex
	for ending, want := range map[string]task.Selector{
		"proxy":       {Job: "shop", Group: "api", Index: all, Task: "proxy"},
		"db/app":      {Job: "shop", Group: "db", Index: all, Task: "app"},
		"api.1/proxy": {Job: "shop", Group: "api", Index: 1, Task: "proxy"},
		"api.1":       {Job: "shop", Group: "api", Index: 1},
		"shop/api":    {Job: "shop", Group: "api", Index: all},
		"shop":        {Job: "shop", Index: all},
		"web":         {Job: "web", Group: "web", Index: all, Task: "web"},
		"web/":        {Job: "web", Index: all},
		"web/web/":    {Job: "web", Group: "web", Index: all},
	} {
		got, err := SelectTasks(tasks, ending)
		must.NoError(t, err)
		must.Eq(t, want, got, must.Sprint(ending))
	}
	for _, ending := range []string{"", "/", "roxy", "api.2", "proxy/"} {
		_, err := SelectTasks(tasks, ending)
		must.ErrorIs(t, err, ErrNoMatch, must.Sprint(ending))
	}
	_, err := SelectTasks(tasks, "app")
	must.EqError(t, err, `"app" could be any of: shop/api/app, shop/db/app`)
	_, err = SelectOne(tasks, "proxy")
	must.EqError(t, err, `"proxy" could be any of: shop/api.0/proxy, shop/api.1/proxy`)
}
