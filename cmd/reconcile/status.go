package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
)

func statusCommand() *cli.Command {
	return &cli.Command{
		Name:      "status",
		Usage:     "show the state of every resource of the running engine",
		ArgsUsage: "[ADDRESS]",
		Description: `An address keeps one job, group, task or resource, and what belongs to it, and
adds the folder of each task.

  reconcile status
  reconcile status web/proxy
  reconcile status --check >/dev/null || page-someone`,
		Flags: append(locationFlags(),
			jsonFlag(), allNodesFlag(),
			&cli.BoolFlag{Name: "check", Usage: "exit 1 if anything is stale or failed, or a task has an error"},
		),
		ShellComplete: completeAddress(anyResource),
		Action:        showStatus,
	}
}

func showStatus(ctx context.Context, c *cli.Command) error {
	if c.Bool("all-nodes") {
		return statusOfNodes(ctx, c)
	}
	if c.NArg() > 1 {
		return wantArgs(c, 1)
	}
	delayFirstCollection()
	status, err := engine.NewClient(dataDir(c)).Status(ctx)
	if err != nil {
		return err
	}
	if address := c.Args().First(); address != "" {
		if status = status.Within(address); len(status.Resources) == 0 {
			return fmt.Errorf("no address has %q in it; `reconcile status` lists them", address)
		}
	}
	if c.Bool("json") {
		err = printJSON(status)
	} else {
		colours := paletteFor(os.Stdout)
		_, err = fmt.Print(formatStatus(status.Resources, time.Now(), colours), formatPlaces(status, c.NArg() > 0, colours))
	}
	if err != nil || !c.Bool("check") {
		return err
	}
	return checkStatus(status.Resources)
}

func checkStatus(resources []api.Resource) error {
	const most = 5
	var troubled []string
	for _, r := range resources {
		if r.Troubled() {
			troubled = append(troubled, r.Address)
		}
	}
	if len(troubled) > most {
		troubled = append(troubled[:most], fmt.Sprintf("and %d more", len(troubled)-most))
	}
	if len(troubled) > 0 {
		return fmt.Errorf("in need of attention: %s", strings.Join(troubled, ", "))
	}
	return nil
}
