//go:build !linux

package process

import (
	"errors"

	"github.com/reconcile/reconcile/plugins/driver"
)

func open(driver.Env, string, func(driver.Task) (Command, error)) (driver.Driver, error) {
	return nil, errors.New("tasks run on Linux only")
}

// LineageOf returns the lineage of a process, or an error if it has gone.
func LineageOf(int) (Lineage, error) { return Lineage{}, errors.ErrUnsupported }
