package main

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
)

func restartCommand() *cli.Command {
	return &cli.Command{
		Name:          "restart",
		Usage:         "restart a task, or start again one that has ended",
		ArgsUsage:     "TASK",
		Description:   `  reconcile restart web.1/proxy`,
		Flags:         []cli.Flag{dataDirFlag()},
		ShellComplete: completeAddress("task"),
		Action: func(ctx context.Context, c *cli.Command) error {
			if err := wantArgs(c, 1); err != nil {
				return err
			}
			address, err := engine.NewClient(dataDir(c)).Restart(ctx, c.Args().First())
			if err == nil {
				fmt.Println("restarting", api.Printable(address))
			}
			return err
		},
	}
}
