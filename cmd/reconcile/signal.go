package main

import (
	"context"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/jobspec"
)

func signalCommand() *cli.Command {
	return &cli.Command{
		Name:          "signal",
		Usage:         "send a signal to a task, or to those of a group or a job",
		ArgsUsage:     "ADDRESS SIGNAL",
		Description:   `  reconcile signal proxy HUP`,
		Flags:         []cli.Flag{dataDirFlag()},
		ShellComplete: completeTasks(func(r api.Resource) bool { return r.State == api.Running }),
		Action: func(ctx context.Context, c *cli.Command) error {
			if err := wantArgs(c, 2); err != nil {
				return err
			}
			signal, err := jobspec.ParseSignal(c.Args().Get(1))
			if err != nil {
				return usageError{c, err}
			}
			return give(ctx, c, api.Command{Verb: api.Signal, Signal: signal}, "signalled")
		},
	}
}
