package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
)

func gcCommand() *cli.Command {
	return &cli.Command{
		Name:  "gc",
		Usage: "remove the folders and logs of tasks that no job has any more",
		Description: `It never removes a volume, nor a folder in which something is mounted.

  reconcile gc --dry-run
  reconcile gc`,
		Flags:  append(locationFlags(), jsonFlag(), &cli.BoolFlag{Name: "dry-run", Usage: "only list them"}),
		Action: collectGarbage,
	}
}

func collectGarbage(ctx context.Context, c *cli.Command) error {
	if err := wantArgs(c, 0); err != nil {
		return err
	}
	admin, err := engine.NewAdmin(location(c))
	if err != nil {
		return err
	}
	verb := "removed"
	if c.Bool("dry-run") {
		verb = "would remove"
	}
	all, err := admin.GC(ctx, c.Bool("dry-run"))
	if err != nil {
		return err
	}
	for _, g := range all {
		if g.Error != "" {
			err = errors.Join(err, fmt.Errorf("kept %s: %s", g.Address, g.Error))
		} else if !c.Bool("json") {
			fmt.Printf("%s %s (%s)\n", verb, api.Printable(g.Address), size(g.Bytes))
		}
	}
	if c.Bool("json") {
		return errors.Join(err, printJSON(all))
	} else if len(all) == 0 {
		fmt.Println("nothing to remove")
	}
	return err
}

func size(bytes int64) string {
	if bytes < 1<<10 {
		return fmt.Sprint(bytes, " B")
	}
	amount, unit := float64(bytes)/(1<<10), 0
	for ; amount >= 1<<10; unit++ {
		amount /= 1 << 10
	}
	return fmt.Sprintf("%.1f %ciB", amount, "KMGTPE"[unit])
}
