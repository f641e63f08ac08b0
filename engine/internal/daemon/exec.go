package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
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

// handleExec runs an operator's command inside a task.
func (r *runner) handleExec(ctx context.Context, e api.Exec) (int, error) {
	address, err := control.SelectOne(r.taskAddresses(), e.Task)
	if err != nil {
		return 0, err
	}
	def, state := r.definition(address), r.snapshot().state(address)
	if def == nil || state.ProcessID == "" {
		return 0, fmt.Errorf("%s: it is not running", address)
	}
	var resizer sync.WaitGroup
	defer resizer.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	session := driver.Session{Argv: e.Argv, Stdin: e.Stdin, Stdout: e.Stdout, Stderr: e.Stderr}
	if t := e.Terminal; t != nil {
		resized := make(chan driver.TerminalSize)
		session.Terminal = &driver.Terminal{Name: t.Name, Size: driver.TerminalSize(t.Size), Resized: resized}
		resizer.Go(func() { passSizes(ctx, t.Resized, resized) })
	}
	result, err := r.drivers.Driver(def.Task.Spec.Driver).Exec(ctx, state.ProcessID, session)
	switch {
	case err == nil:
		return shellStatus(result.Code, result.Signal), nil
	case ctx.Err() != nil:
		err = errStopping // or else the caller has gone, and reads nothing
	case errors.Is(err, driver.ErrGone):
		err = errors.New("it has ended")
	}
	return 0, r.redactor.Load().Err(fmt.Errorf("%s: %w", address, err))
}

func passSizes(ctx context.Context, from <-chan api.TerminalSize, to chan<- driver.TerminalSize) {
	for {
		select {
		case size := <-from:
			select {
			case to <- driver.TerminalSize(size):
			case <-ctx.Done():
			}
		case <-ctx.Done():
			return
		}
	}
}

// shellStatus returns the status that a shell gives an exit. One that is not known is 1.
func shellStatus(code int, signal string) int {
	if number := jobspec.SignalNumber(signal); number > 0 {
		return 128 + number
	} else if code < 0 {
		return 1
	}
	return code
}
