package task

import (
	"os/user"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/plugins/driver"
)

func TestLogin(t *testing.T) {
	self, err := user.Current()
	must.NoError(t, err)
	root, err := user.LookupId("0")
	must.NoError(t, err)
	for _, c := range []struct {
		user       string
		info       driver.Info
		home, name string
	}{
		{"", driver.Info{}, self.HomeDir, self.Username},
		{"0:54321", driver.Info{}, root.HomeDir, "root"},
		{"54321", driver.Info{DefaultUser: "root"}, "/task", "54321"},
		{"", driver.Info{DefaultUser: "root", Confined: true}, "/task", "root"},
	} {
		login, err := Login(c.user, "/task", c.info)
		must.NoError(t, err)
		must.Eq(t, map[string]string{"HOME": c.home, "USER": c.name, "LOGNAME": c.name}, login)
	}

	login, err := Login("only-in-the-image", "/task", driver.Info{Capabilities: driver.Capabilities{Container: true}})
	must.NoError(t, err)
	must.MapEmpty(t, login)
}
