//go:build !linux

package process

import (
	"errors"

	"github.com/reconcile/reconcile/plugins/driver"
)

func open(driver.Env, string, func(driver.Task) (Command, error)) (driver.Driver, error) {
	return nil, errors.New("tasks run on Linux only")
}
