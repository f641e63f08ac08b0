package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/host"
)

// sandboxDriver runs the commands of a task whose own driver cannot. What that
// driver confines is unknown, so they get the least that lets a program run.
const sandboxDriver = "exec"

func execWith(drivers *host.Host) resource.Exec {
	return func(ctx context.Context, name string, task driver.Task, command driver.Command) (driver.RunResult, error) {
		result, err := drivers.Driver(name).Run(ctx, task, command)
		if !errors.Is(err, driver.ErrUnsupported) {
			return result, err
		}
		info, err := drivers.Info(ctx, name)
		if err != nil {
			return result, err
		}
		if info.Capabilities.Container {
			// No user of this host stands for one of the container's.
			return result, fmt.Errorf("the %s driver cannot run a command in the task's container: upgrade the driver", name)
		}
		task.User = cmp.Or(task.User, info.DefaultUser, strconv.Itoa(os.Geteuid()))
		task.Config = nil
		return drivers.Driver(sandboxDriver).Run(ctx, task, command)
	}
}
