package main

import (
	"context"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
)

func stopCommand() *cli.Command {
	return &cli.Command{
		Name:  "stop",
		Usage: "stop the tasks in order, and then the engine",
		Description: `It returns when they are gone, and stops them even under --keep-tasks.

  reconcile stop --data-dir /var/lib/reconcile`,
		Flags: []cli.Flag{dataDirFlag()},
		Action: func(ctx context.Context, c *cli.Command) error {
			if err := wantArgs(c, 0); err != nil {
				return err
			}
			return engine.NewClient(dataDir(c)).Stop(ctx)
		},
	}
}
