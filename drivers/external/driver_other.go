//go:build !linux

package external

import (
	"context"

	"github.com/reconcile/reconcile/plugins/driver"
)

func open(context.Context, driver.Env) (driver.Driver, error) {
	return nil, driver.Errorf(driver.ErrUnsupported, "the external driver needs Linux")
}
