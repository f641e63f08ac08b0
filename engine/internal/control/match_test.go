package control

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestAnyUnambiguousEndingNamesAResource(t *testing.T) {
	addresses := []string{"shop/web.0/proxy", "shop/web.1/proxy", "shop/db.0/main", "shop/db.0/main/template.local/a.conf", "signer.main"}
	for ending, want := range map[string]string{
		"main":                  "shop/db.0/main",
		"db/main":               "shop/db.0/main",
		"web.1/proxy":           "shop/web.1/proxy",
		"template.local/a.conf": "shop/db.0/main/template.local/a.conf",
		"signer.main":           "signer.main",
	} {
		got, err := Match(addresses, ending, "resource")
		must.NoError(t, err)
		must.Eq(t, want, got)
	}
	_, err := Match(addresses, "web/proxy", "task")
	must.EqError(t, err, `"web/proxy" could be any of: shop/web.0/proxy, shop/web.1/proxy`)
	_, err = Match(addresses, "roxy", "task")
	must.ErrorContains(t, err, `no task has an address that ends in "roxy"`)
}
