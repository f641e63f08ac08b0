package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
)

func eventsCommand() *cli.Command {
	return &cli.Command{
		Name:      "events",
		Usage:     "show what has happened, and why",
		ArgsUsage: "[ADDRESS]",
		Description: `Under each action is its chain of causes. An address keeps the events of one job,
group, task or resource, and of what belongs to it.

  reconcile events
  reconcile events -n 5 proxy
  reconcile events --type signalled -n 1 proxy
  reconcile events -f --json`,
		Flags: slices.Concat([]cli.Flag{
			dataDirFlag(), jsonLinesFlag(),
			&cli.StringSliceFlag{Name: "type", Usage: "keep the events of `TYPE`, such as signalled, restarted or failed"},
		}, followFlags("events")),
		ShellComplete: completeAddress(anyResource),
		Action:        events,
	}
}

func jsonLinesFlag() cli.Flag {
	return &cli.BoolFlag{Name: "json", Usage: "print JSON, one object a line"}
}

func followFlags(what string) []cli.Flag {
	return []cli.Flag{
		&cli.BoolFlag{Name: "follow", Aliases: []string{"f"}, Usage: "go on with new " + what + " until interrupted"},
		&cli.IntFlag{Name: "tail", Aliases: []string{"n"}, Value: -1, DefaultText: "all", Usage: "begin with the last `N` " + what},
	}
}

// untilInterrupted runs a command, and makes Ctrl-C its ordinary end if it follows.
func untilInterrupted(ctx context.Context, c *cli.Command, run func(context.Context) error) error {
	if !c.Bool("follow") {
		return run(ctx)
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(stallLimit):
		return nil // nobody reads what it has left to write
	}
}

func noteOffline(err error) {
	fmt.Fprintf(os.Stderr, "reconcile: %s; reading what is on disk\n", api.Printable(err.Error()))
}

func jsonLines() *json.Encoder {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetEscapeHTML(false)
	return encoder
}

func events(ctx context.Context, c *cli.Command) error {
	if c.NArg() > 1 {
		return wantArgs(c, 1)
	}
	return untilInterrupted(ctx, c, func(ctx context.Context) error { return showEvents(ctx, c) })
}

func showEvents(ctx context.Context, c *cli.Command) error {
	encoder, colours, shown := jsonLines(), paletteFor(os.Stdout), false
	q := api.EventQuery{
		Address: c.Args().First(), Types: c.StringSlice("type"),
		Tail: c.Int("tail"), Follow: c.Bool("follow"), Offline: noteOffline,
	}
	if err := q.Validate(); err != nil {
		return usageError{c, err}
	}
	err := engine.NewClient(dataDir(c)).Events(ctx, q, func(e api.Event) error {
		if shown = true; c.Bool("json") {
			return encoder.Encode(e)
		}
		_, err := fmt.Print(formatEvent(e, colours))
		return err
	})
	if err == nil && !shown && q.Address != "" && q.Tail != 0 && !q.Follow {
		if len(q.Types) > 0 {
			return fmt.Errorf("no %s event that is kept is about %q; leave out --type to see any others", strings.Join(q.Types, " or "), q.Address)
		}
		return fmt.Errorf("no event that is kept is about %q; `reconcile status` lists the addresses", q.Address)
	}
	return err
}

// formatEvent returns an event's line, and one for each cause that it does not end with.
func formatEvent(e api.Event, p palette) string {
	_, look := eventLook(e)
	var b strings.Builder
	fmt.Fprintf(&b, "%s  %s  %s\n", p.paint(dim, e.Time.Local().Format(time.DateTime)),
		p.paint(look, fmt.Sprintf("%-9s", api.Printable(e.Type))), api.Printable(e.Message))
	for i, cause := range e.Causes {
		if i > 0 || !e.Quoted {
			fmt.Fprintf(&b, "%32s%s\n", "", p.paint(dim, "← "+api.Printable(cause)))
		}
	}
	return b.String()
}
