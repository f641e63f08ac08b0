package main

import (
	"context"
	"fmt"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
)

// exitStatus ends a command with the status of something that it ran. The user has been told why.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func waitFlag(usage string) cli.Flag { return &cli.BoolFlag{Name: "wait", Usage: usage} }

// give sends the engine a command for the first argument, and shows what comes of it.
// Accepted is the word for a task or resource that has taken it.
func give(ctx context.Context, c *cli.Command, command api.Command, accepted string) error {
	if command.Address = c.Args().First(); command.Address == "" {
		return usagef(c, "the address is empty")
	}
	shown := outcomes{accepted: accepted}
	return shown.end(engine.NewClient(dataDir(c)).Do(ctx, command, shown.show))
}

// outcomes prints those of one command, and keeps its exit status.
type outcomes struct {
	accepted string
	status   exitStatus
}

func (p *outcomes) show(o api.Outcome) {
	line := string(o.Result) + " " + o.Address
	switch o.Result {
	case api.Refused, api.Unhealthy:
		p.status = max(p.status, exitStatus(o.ExitStatus), exitFailure)
		fmt.Fprintln(os.Stderr, "reconcile:", printableLines(o.Address+": "+o.Detail))
		return
	case api.Accepted:
		line = p.accepted + " " + o.Address
	case api.PutOff:
		line = p.accepted + " " + o.Address + " later"
	case api.Unneeded:
		line = "nothing to do for " + o.Address
	default:
	}
	if o.Detail != "" {
		line += ": " + o.Detail
	}
	fmt.Println(printableLines(line))
}

func (p *outcomes) end(err error) error {
	if err == nil && p.status != 0 {
		return p.status
	}
	return err
}
