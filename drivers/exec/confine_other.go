//go:build !linux || !(amd64 || arm64 || riscv64)

package exec

import (
	"runtime"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/driver/process"
)

func (policy) confine(process.Launch) (process.Sandbox, error) {
	return process.Sandbox{}, driver.Errorf(driver.ErrFatal, "exec cannot confine a task on %s/%s", runtime.GOOS, runtime.GOARCH)
}
