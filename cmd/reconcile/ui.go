package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/cmd/reconcile/internal/ui"
	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
)

func uiCommand() *cli.Command {
	return &cli.Command{
		Name:      "ui",
		Usage:     "serve a read-only web page of what is fresh, what expires when, and why",
		ArgsUsage: "[FILE...]",
		Description: `Prints the page's URL, which holds a token. With files and no engine, the page shows
their diagnostics, graph and forecast.

  reconcile ui
  reconcile ui job.hcl`,
		Flags: slices.Concat(inputFlags(), locationFlags(), []cli.Flag{
			&cli.StringFlag{Name: "listen", Value: "127.0.0.1:0", Usage: "serve the page on `HOST:PORT`; port 0 is any free one"},
			allowReadFlag(),
			allowWriteFlag(),
		}),
		Action: serveUI,
	}
}

func serveUI(ctx context.Context, c *cli.Command) error {
	in, err := optionalInput(c)
	if err != nil {
		return err
	}
	if slices.Contains(in.Paths, "-") {
		return usagef(c, "ui reads its files again when they change, so it cannot take standard input")
	}
	client := engine.NewClient(dataDir(c))
	planning := engine.Config{Input: in, Location: location(c), AllowRead: c.StringSlice("allow-read"), AllowWrite: c.StringSlice("allow-write")}
	config := ui.Config{
		Engine: client, DataDir: client.DataDir,
		Forecast: func(ctx context.Context, ahead time.Duration) (api.Plan, error) {
			return engine.MakePlan(ctx, planning, ahead)
		},
	}
	if len(in.Paths) > 0 {
		config.WatchFiles = func(ctx context.Context, receive func(api.Graph, api.Report) error) error {
			return engine.WatchFiles(ctx, in, receive)
		}
	}
	server, err := ui.Listen(c.String("listen"), config)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	if !server.Local() {
		fmt.Fprintln(os.Stderr, "reconcile: the token and task logs will cross the network unencrypted; an SSH tunnel to a loopback address is safer")
	}
	fmt.Println(server.URL())
	return server.Serve(ctx)
}
