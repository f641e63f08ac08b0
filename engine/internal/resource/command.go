package resource

import (
	"context"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/plugins/driver"
)

// Exec has the named driver run a command as it would run a task. It blocks.
type Exec func(ctx context.Context, driverName string, task driver.Task, command driver.Command) (driver.RunResult, error)

// Runner runs a command for one of a task's inputs, as the task would run.
type Runner interface {
	// Run gives the command the variables that the task's inputs have so far, with
	// those of the input that asks replaced by its Variables.
	Run(ctx context.Context, p *loop.Pass, env *Env, c Command) (Outcome, error)
}

// Command is a command that an input wants run.
type Command struct {
	driver.Command
	Input     loop.Address
	Variables map[string]string
}

// Outcome is how a [Command] ended.
type Outcome struct {
	driver.RunResult

	// Pending lists the task's other inputs that are still on their way. It is set
	// with an error too, which their absence may explain.
	Pending []loop.Address
}
