package main

import (
	"context"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine/api"
)

func startCommand() *cli.Command {
	return &cli.Command{
		Name:      "start",
		Usage:     "start the tasks that were stopped by hand, or have given up",
		ArgsUsage: "ADDRESS",
		Description: `A task that has finished runs again only if the address names that task.

  reconcile start web.1/proxy
  reconcile start --wait shop`,
		Flags: []cli.Flag{dataDirFlag(), waitFlag("return when the tasks are healthy, or one has failed")},
		ShellComplete: completeTasks(func(r api.Resource) bool {
			return r.State != api.Running && r.State != api.Pending && !r.Leaving
		}),
		Action: func(ctx context.Context, c *cli.Command) error {
			if err := wantArgs(c, 1); err != nil {
				return err
			}
			return give(ctx, c, api.Command{Verb: api.Start, Wait: c.Bool("wait")}, "starting")
		},
	}
}
