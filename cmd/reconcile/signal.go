package main

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/jobspec"
)

func signalCommand() *cli.Command {
	return &cli.Command{
		Name:          "signal",
		Usage:         "send a signal to a task",
		ArgsUsage:     "TASK SIGNAL",
		Description:   `  reconcile signal proxy HUP`,
		Flags:         []cli.Flag{dataDirFlag()},
		ShellComplete: completeAddress("task"),
		Action: func(ctx context.Context, c *cli.Command) error {
			if err := wantArgs(c, 2); err != nil {
				return err
			}
			signal, err := jobspec.ParseSignal(c.Args().Get(1))
			if err != nil {
				return usageError{c, err}
			}
			address, err := engine.NewClient(dataDir(c)).Signal(ctx, c.Args().First(), signal)
			if err == nil {
				fmt.Println("signalled", api.Printable(address))
			}
			return err
		},
	}
}
