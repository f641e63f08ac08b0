package main

import (
	"context"
	"os"
	"slices"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
)

func graphCommand() *cli.Command {
	return &cli.Command{
		Name:      "graph",
		Usage:     "show what each task depends on, offline",
		ArgsUsage: "FILE...",
		Description: `  reconcile graph job.hcl
  reconcile graph --format dot job.hcl | dot -Tsvg > job.svg`,
		Flags:  slices.Concat(inputFlags(), []cli.Flag{formatFlag("tree", "dot", "mermaid", "json"), jsonFlag()}),
		Action: graph,
	}
}

func graph(ctx context.Context, c *cli.Command) error {
	in, err := input(c)
	if err != nil {
		return err
	}
	format, err := chosenFormat(c)
	if err != nil {
		return err
	}
	g, report, err := engine.LoadGraph(ctx, in)
	if err != nil {
		showReport(report)
		return errReported
	}
	if format == "json" {
		return printJSON(g)
	}
	return engine.WriteGraph(os.Stdout, g, engine.Format(format))
}
