package main

import (
	"context"
	"fmt"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
)

func reloadCommand() *cli.Command {
	return &cli.Command{
		Name:  "reload",
		Usage: "apply edits of the running engine's job files",
		Description: `Each edit does the least that it can. A broken one is refused, and everything runs on.

  reconcile reload
  reconcile reload --prune`,
		Flags: []cli.Flag{
			dataDirFlag(),
			&cli.BoolFlag{Name: "prune", Usage: "stop and forget jobs that are no longer in the files"},
		},
		Action: func(ctx context.Context, c *cli.Command) error {
			if err := wantArgs(c, 0); err != nil {
				return err
			}
			diagnostics, err := engine.NewClient(dataDir(c)).Reload(ctx, c.Bool("prune"))
			fmt.Fprint(os.Stderr, printableLines(diagnostics))
			if err == nil {
				fmt.Println("reloaded")
			}
			return err
		},
	}
}
