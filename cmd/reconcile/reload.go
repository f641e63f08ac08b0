package main

import (
	"context"
	"fmt"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
)

func reloadCommand() *cli.Command {
	return &cli.Command{
		Name:  "reload",
		Usage: "apply edits of the running engine's job files",
		Description: `It lists what has changed. Each edit does the least that it can.
A broken one is refused, and everything runs on.

  reconcile reload
  reconcile reload --wait
  reconcile reload --prune`,
		Flags: []cli.Flag{
			dataDirFlag(),
			&cli.BoolFlag{Name: "prune", Usage: "stop and forget jobs that are no longer in the files"},
			waitFlag("return when what has changed is healthy, or has failed"),
		},
		Action: func(ctx context.Context, c *cli.Command) error {
			if err := wantArgs(c, 0); err != nil {
				return err
			}
			var shown outcomes
			q := api.Reload{Prune: c.Bool("prune"), Applied: showReload}
			if c.Bool("wait") {
				q.Wait = shown.show
			}
			return shown.end(engine.NewClient(dataDir(c)).Reload(ctx, q))
		},
	}
}

func showReload(diagnostics string, changes []api.Change, ok bool) {
	if fmt.Fprint(os.Stderr, printableLines(diagnostics)); ok {
		fmt.Println("reloaded")
	}
	for _, change := range changes {
		writeChange(os.Stdout, change, paletteFor(os.Stdout))
	}
}
