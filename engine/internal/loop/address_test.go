package loop

import (
	"slices"
	"testing"

	"github.com/shoenig/test/must"
)

func TestEachFormOfAddressIsTakenApart(t *testing.T) {
	for address, want := range map[Address]Parts{
		"shop/web.12":                           {Job: "shop", Group: "web", Index: 12},
		"a.b/v1.2.3/t.x":                        {Job: "a.b", Group: "v1.2", Index: 3, Task: "t.x"},
		"shop/web.0/proxy/vault":                {Job: "shop", Group: "web", Task: "proxy", Kind: "vault"},
		"shop/web.0/proxy/template.local/a.0/b": {Job: "shop", Group: "web", Task: "proxy", Kind: "template", Name: "local/a.0/b"},
		"shop/file./etc/a.conf":                 {Job: "shop", Kind: "file", Name: "/etc/a.conf"},
		"signer.default":                        {Kind: "signer", Name: "default"},
		"var.app/db/main":                       {Kind: "var", Name: "app/db/main"},
		"var.app/v.1/db":                        {Job: "var.app", Group: "v", Index: 1, Task: "db"}, // the two forms meet
		"store":                                 {Kind: "store"},
		"":                                      {},
	} {
		must.Eq(t, want, address.Parts(), must.Sprint(address))
	}
}

func TestAddressesSortAsThingsAreMade(t *testing.T) {
	want := []Address{"issuer.ES256", "var.a/b/c", "a/g.2/t/identity.x", "a/g.2/t", "a/g.10/t", "b/g.0/t"}
	got := slices.Clone(want)
	slices.Reverse(got)
	slices.SortFunc(got, CompareAddresses)
	must.Eq(t, want, got)
}

func FuzzAddress(f *testing.F) {
	f.Add("shop/web.0/proxy/template.local/a")
	f.Add("shop/file./etc")
	f.Fuzz(func(t *testing.T, text string) {
		a := Address(text)
		if task := a.Task(); task != "" {
			must.Eq(t, task, task.Task())
			must.Eq(t, a.Instance(), task.Instance())
			must.Eq(t, task, task.Child("kind", text).Task())
		}
		must.Zero(t, CompareAddresses(a, a))
	})
}
