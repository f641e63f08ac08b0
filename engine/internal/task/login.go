package task

import (
	"cmp"
	"os"
	"strconv"

	"github.com/reconcile/reconcile/plugins/account"
	"github.com/reconcile/reconcile/plugins/driver"
)

// Login returns HOME, USER and LOGNAME for a task with the given user and
// directory. A container gets none, as its image has its own.
func Login(user, dir string, info driver.Info) (map[string]string, error) {
	if info.Capabilities.Container {
		return nil, nil
	}
	a, err := account.Lookup(cmp.Or(user, info.DefaultUser, strconv.Itoa(max(os.Geteuid(), 0))))
	if err != nil {
		return nil, err
	}
	if info.Confined || a.Home == "" {
		a.Home = dir
	}
	return map[string]string{"HOME": a.Home, "USER": a.Name, "LOGNAME": a.Name}, nil
}
