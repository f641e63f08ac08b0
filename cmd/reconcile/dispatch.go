package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/jobspec"
)

func dispatchCommand() *cli.Command {
	return &cli.Command{
		Name:      "dispatch",
		Usage:     "launch a parameterized job, or a periodic one now",
		ArgsUsage: "JOB [PAYLOAD_FILE]",
		Description: `A PAYLOAD_FILE of - is standard input.

  reconcile dispatch --wait backup
  reconcile dispatch resize --meta width=640 photo.jpg`,
		Flags: []cli.Flag{
			dataDirFlag(), waitFlag("return when the launch has ended, with the status of a task that failed"),
			&cli.StringSliceFlag{Name: "meta", Usage: "give the launch a parameter, as `KEY=VALUE`"},
		},
		ShellComplete: completeAddress(func(r api.Resource) bool { return r.Kind == api.LaunchesKind }),
		Action:        dispatch,
	}
}

func dispatch(ctx context.Context, c *cli.Command) (err error) {
	if err := wantArgs(c, min(max(c.NArg(), 1), 2)); err != nil {
		return err
	}
	q := api.Dispatch{Job: strings.TrimSuffix(c.Args().First(), "/"+api.LaunchesKind), Meta: map[string]string{}, Wait: c.Bool("wait")}
	for _, pair := range c.StringSlice("meta") {
		key, value, ok := strings.Cut(pair, "=")
		switch _, twice := q.Meta[key]; {
		case !ok || key == "":
			return usagef(c, "--meta takes KEY=VALUE")
		case twice:
			return usagef(c, "the meta %q is given twice", key)
		case !utf8.ValidString(pair):
			return usagef(c, "the meta %q is not UTF-8 text; pass it as the payload", key)
		}
		q.Meta[key] = value
	}
	if c.NArg() == 2 {
		if q.Payload, err = readPayload(c.Args().Get(1)); err != nil {
			return err
		}
	}
	shown := outcomes{accepted: "launched"}
	return shown.end(engine.NewClient(dataDir(c)).Dispatch(ctx, q, shown.show))
}

// readPayload reads no more than it takes for the engine to refuse one that is too large.
func readPayload(name string) (_ []byte, err error) {
	file := os.Stdin
	if name != "-" {
		if file, err = os.Open(name); err != nil {
			return nil, err
		}
		defer file.Close()
	}
	return io.ReadAll(io.LimitReader(file, jobspec.MaxPayloadBytes+1))
}

// launchNotes returns the lines of a status about a job's launches.
func launchNotes(r api.Resource, now time.Time) (notes []cell) {
	for _, l := range r.Launches {
		took := fmt.Sprintf("%s ago, after %s", span(now.Sub(l.EndedAt)), fineSpan(l.EndedAt.Sub(l.StartedAt)))
		switch l.Result {
		case "":
			notes = append(notes, cell{l.Name + ": running for " + span(now.Sub(l.StartedAt)), green})
		case api.Unhealthy:
			notes = append(notes, cell{fmt.Sprintf("%s: failed %s: %s", l.Name, took, l.Error), red})
		default:
			notes = append(notes, cell{fmt.Sprintf("%s: %s %s", l.Name, l.Result, took), dim})
		}
	}
	return notes
}

// fineSpan is span, for what may take less than a second.
func fineSpan(d time.Duration) string {
	if d < time.Second {
		return max(d, 0).Round(time.Millisecond).String()
	}
	return span(d)
}
