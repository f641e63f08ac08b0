package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
)

func planCommand() *cli.Command {
	return &cli.Command{
		Name:      "plan",
		Usage:     "show what run or reload would do now, and why",
		ArgsUsage: "[FILE...]",
		Description: `Writes nothing, and asks neither Vault nor Consul. With no file, it plans a reload of
the running engine.

  reconcile plan
  reconcile plan job.hcl
  reconcile plan --until 90d job.hcl`,
		Flags: slices.Concat(inputFlags(), locationFlags(), []cli.Flag{
			allowReadFlag(),
			allowWriteFlag(),
			durationFlag("until", "", "also list the rotations and actions of the next `DURATION`, such as 90d"),
			&cli.BoolFlag{Name: "prune", Usage: "plan to stop and forget jobs that are in the data directory and not in the files"},
			&cli.StringFlag{Name: "issuer", Usage: "the `URL` in each token's iss (default: that of the last run)"},
			durationFlag("issuer-key-ttl", "", "sign tokens with one key for at most `DURATION` (default: the running engine's, or 90d)"),
			jsonFlag(),
		}),
		Action: plan,
	}
}

func plan(ctx context.Context, c *cli.Command) error {
	in, err := optionalInput(c)
	if err != nil {
		return err
	}
	p, err := engine.MakePlan(ctx, engine.Config{
		Input: in, Location: location(c), AllowRead: c.StringSlice("allow-read"), AllowWrite: c.StringSlice("allow-write"), Prune: c.Bool("prune"),
		Issuer: c.String("issuer"), IssuerKeyTTL: duration(c, "issuer-key-ttl"), OnReport: showReport,
	}, duration(c, "until"))
	switch {
	case errors.Is(err, api.ErrInvalid):
		return errReported
	case errors.Is(err, api.ErrNoEngine):
		return usagef(c, "name a job file or a folder of them, as no engine is running on %s", dataDir(c))
	case err != nil:
		return err
	case c.Bool("json"):
		err = printJSON(p)
	default:
		out := bufio.NewWriter(os.Stdout)
		writePlan(out, p, paletteFor(os.Stdout))
		err = out.Flush()
	}
	if err == nil && slices.ContainsFunc(p.Changes, func(c api.Change) bool { return c.Action == "fail" }) {
		return errReported
	}
	return err
}

// showReport puts diagnostics on standard error, beside a command's own output.
func showReport(r api.Report) {
	_ = paletteFor(os.Stderr).writeReport(os.Stderr, r) // there is nowhere else to say so
}

func actionStyle(action string) style {
	switch action {
	case "create", "start", "launch", "add":
		return green
	case "remove", "stop", "fail":
		return red
	case "restart", "signal", "script", "reload":
		return cyan
	}
	return yellow
}

func writePlan(w io.Writer, p api.Plan, colours palette) {
	var order []string
	counts := map[string]int{}
	for _, c := range p.Changes {
		if counts[c.Action]++; counts[c.Action] == 1 {
			order = append(order, c.Action)
		}
		writeChange(w, c, colours)
	}
	if len(p.Unknown) > 0 {
		fmt.Fprintln(w, "\nNot read, so unknown:")
		for _, address := range p.Unknown {
			fmt.Fprintln(w, " ", api.Printable(address))
		}
	}
	for i, action := range order {
		order[i] = fmt.Sprintf("%d to %s", counts[action], action)
	}
	switch {
	case len(order) > 0:
		fmt.Fprintf(w, "\nPlan: %s.\n", strings.Join(order, ", "))
	case len(p.Unknown) > 0:
		fmt.Fprintln(w, "\nNo changes, if those are as they were last read.")
	default:
		fmt.Fprintln(w, "No changes.")
	}
	if p.Timeline != nil {
		writeTimeline(w, p.Timeline)
	}
}

func writeChange(w io.Writer, c api.Change, colours palette) {
	const indent = "              "
	what, why := c.Address, strings.Join(c.Reasons, "; ")
	if c.Detail != "" {
		what += " (" + c.Detail + ")"
	}
	if c.Unsure {
		why = "perhaps, as " + why
	}
	if why != "" {
		why = ": " + why
	}
	fmt.Fprintf(w, "%s %s%s\n", colours.paint(actionStyle(c.Action), fmt.Sprintf("%-11s", c.Action)), colours.paint(bold, api.Printable(what)), api.Printable(why))
	for _, d := range c.Diff {
		switch {
		case d.Old == "":
			fmt.Fprintln(w, indent+colours.paint(green, "+"), api.Printable(d.Field+" = "+d.New))
		case d.New == "":
			fmt.Fprintln(w, indent+colours.paint(red, "-"), api.Printable(d.Field+" = "+d.Old))
		default:
			fmt.Fprintln(w, indent+colours.paint(yellow, "~"), api.Printable(d.Field+" = "+d.Old+" -> "+d.New))
		}
	}
}

func writeTimeline(w io.Writer, t *api.Timeline) {
	fmt.Fprintf(w, "\nIn the next %s, if nothing is edited and nothing breaks:\n", roughly(t.Until.Sub(t.From)))
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, m := range t.Milestones {
		fmt.Fprintf(table, "  %s\tin %s\t%s\n", m.At.Local().Format("2006-01-02 15:04"), roughly(m.At.Sub(t.From)), api.Printable(m.Message))
	}
	if t.Omitted > 0 {
		fmt.Fprintf(table, "  and %d more\n", t.Omitted)
	}
	if len(t.Milestones) > 0 && len(t.Tallies) > 0 {
		fmt.Fprintln(table)
	}
	for _, tally := range t.Tallies {
		when := "once, in " + roughly(tally.First.Sub(t.From))
		if tally.Count > 1 {
			when = fmt.Sprintf("%d times, about every %s", tally.Count, roughly(tally.Last.Sub(tally.First)/time.Duration(tally.Count-1)))
		}
		if tally.Instances > 0 {
			when += fmt.Sprintf(", in each of %d instances", tally.Instances)
		}
		fmt.Fprintf(table, "  %s\t%s\t%s\n", api.Printable(tally.Address), api.Printable(strings.TrimSpace(tally.Action+" "+tally.Detail)), when)
	}
	_ = table.Flush() // the writer under it keeps the error
	switch {
	case t.Ended:
		fmt.Fprintln(w, "  every task ends, and the run with it")
	case t.Through.Before(t.Until):
		fmt.Fprintf(w, "\nThis covers only the first %s: there was too much to work out. Ask for less with --until.\n", roughly(t.Through.Sub(t.From)))
	case len(t.Milestones)+len(t.Tallies) == 0:
		fmt.Fprintln(w, "  nothing")
	}
}

// roughly writes a duration in its two largest units.
func roughly(d time.Duration) string {
	const day = 24 * time.Hour
	two := func(large, small time.Duration, largeName, smallName string) string {
		d := d.Round(small)
		if d%large == 0 {
			return fmt.Sprint(int64(d/large), largeName)
		}
		return fmt.Sprintf("%d%s%d%s", d/large, largeName, d%large/small, smallName)
	}
	switch {
	case d >= day:
		return two(day, time.Hour, "d", "h")
	case d >= time.Hour:
		return two(time.Hour, time.Minute, "h", "m")
	case d >= time.Minute:
		return two(time.Minute, time.Second, "m", "s")
	}
	return d.Round(100 * time.Millisecond).String()
}
