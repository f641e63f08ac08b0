package main

import (
	"context"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
)

func stopCommand() *cli.Command {
	return &cli.Command{
		Name:      "stop",
		Usage:     "stop a task, group or job; or, with no address, all tasks and then the engine",
		ArgsUsage: "[ADDRESS]",
		Description: `Tasks stop in order, and it returns when they are gone. What an address stops stays
stopped, through reloads and restarts of the engine, until "reconcile start".

  reconcile stop web.1
  reconcile stop --data-dir /var/lib/reconcile`,
		Flags:         []cli.Flag{dataDirFlag()},
		ShellComplete: completeTasks(func(r api.Resource) bool { return r.State != api.Stopped && !r.Leaving }),
		Action: func(ctx context.Context, c *cli.Command) error {
			if c.NArg() > 1 {
				return wantArgs(c, 1)
			}
			if c.NArg() == 1 || hasBlankArgument(os.Args) {
				return give(ctx, c, api.Command{Verb: api.Stop}, "stopping")
			}
			return engine.NewClient(dataDir(c)).Stop(ctx)
		},
	}
}

// hasBlankArgument finds the unset variable in `stop "$task"`, which the parser of flags may drop.
func hasBlankArgument(args []string) bool {
	for i := 1; i < len(args); i++ {
		if slices.Contains([]string{"--data-dir", "-data-dir"}, args[i]) {
			i++
		} else if strings.TrimSpace(args[i]) == "" {
			return true
		}
	}
	return false
}
