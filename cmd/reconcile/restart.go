package main

import (
	"context"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine/api"
)

func restartCommand() *cli.Command {
	return &cli.Command{
		Name:      "restart",
		Usage:     "restart a task, or those of a group or a job, one instance after another",
		ArgsUsage: "ADDRESS",
		Description: `A task that has ended starts again.

  reconcile restart web.1/proxy
  reconcile restart --wait web`,
		Flags:         []cli.Flag{dataDirFlag(), waitFlag("return when the tasks are healthy, or one has failed")},
		ShellComplete: completeTasks(func(r api.Resource) bool { return r.State != api.Stopped && !r.Leaving }),
		Action: func(ctx context.Context, c *cli.Command) error {
			if err := wantArgs(c, 1); err != nil {
				return err
			}
			return give(ctx, c, api.Command{Verb: api.Restart, Wait: c.Bool("wait")}, "restarting")
		},
	}
}
