package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/jobspec"
)

func validateCommand() *cli.Command {
	return &cli.Command{
		Name:      "validate",
		Usage:     "check job files, their templates and their driver options, offline",
		ArgsUsage: "FILE...",
		Description: `The status is 1 for anything that run would refuse, and with --strict for a warning.

  reconcile validate job.hcl
  reconcile validate --strict --format github jobs/`,
		Flags: slices.Concat(inputFlags(), []cli.Flag{
			&cli.BoolFlag{Name: "strict", Usage: "fail on warnings too"},
			&cli.BoolFlag{Name: "allow-unknown-drivers", Usage: "pass tasks whose driver is not installed, with their options unchecked"},
			&cli.BoolFlag{Name: "allow-unsupported", Usage: "only warn of what Nomad takes and run would refuse"},
			&cli.StringSliceFlag{Name: "ignore", Usage: "silence the notes and warnings of `RULE`"},
			onlyJobsFlag(),
			advertiseFlag(),
			formatFlag("text", "json", "sarif", "github"),
			jsonFlag(),
		}),
		Action: validate,
	}
}

func validate(ctx context.Context, c *cli.Command) error {
	in, err := input(c)
	if err != nil {
		return err
	}
	format, err := chosenFormat(c)
	if err != nil {
		return err
	}
	in.AllowUnknownDrivers, in.AllowUnsupported = c.Bool("allow-unknown-drivers"), c.Bool("allow-unsupported")
	in.Options.OnlyJobs = c.Bool("only-jobs")
	in.Options.Ignore = strings.Fields(strings.ReplaceAll(strings.Join(c.StringSlice("ignore"), " "), ",", " "))
	delayFirstCollection()
	report := engine.Validate(ctx, in)
	errs, warnings := report.Count(jobspec.SeverityError), report.Count(jobspec.SeverityWarning)
	valid := errs == 0 && (warnings == 0 || !c.Bool("strict"))
	if format != "text" {
		err = engine.WriteReport(os.Stdout, report, engine.Format(format))
	} else if err = paletteFor(os.Stdout).writeReport(os.Stdout, report); err == nil {
		_, err = fmt.Printf("%sChecked %s.\n%s\n", howToSilence(report.Diagnostics), counted(len(report.Checked), "file"), verdict(valid, errs, warnings))
	}
	if err == nil && !valid {
		return errReported
	}
	return err
}

func onlyJobsFlag() cli.Flag {
	return &cli.BoolFlag{Name: "only-jobs", Usage: "skip each .hcl file that holds no job, such as another tool's"}
}

// howToSilence returns a paragraph that names the rules of the notes and warnings, if there are any.
func howToSilence(diags jobspec.Diagnostics) string {
	var rules []string
	for _, d := range diags {
		if d.Silenceable() && !slices.Contains(rules, d.Rule.ID) {
			rules = append(rules, d.Rule.ID)
		}
	}
	if rules == nil {
		return ""
	}
	return fmt.Sprintf("To silence a rule, write \"# %s RULE\" above the line, or pass --ignore RULE.\nRules seen: %s\n\n", jobspec.IgnoreDirective, strings.Join(rules, ", "))
}

func verdict(valid bool, errs, warnings int) string {
	switch {
	case valid && warnings == 0:
		return "Valid."
	case valid:
		return "Valid, with " + counted(warnings, "warning") + "."
	case errs == 0:
		return "Not valid with --strict: " + counted(warnings, "warning") + "."
	case warnings == 0:
		return "Not valid: " + counted(errs, "error") + "."
	}
	return "Not valid: " + counted(errs, "error") + " and " + counted(warnings, "warning") + "."
}

// counted returns "1 noun" or "N nouns".
func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// formatFlag takes one of some formats, the first by default.
func formatFlag(formats ...string) cli.Flag {
	list := strings.Join(formats, ", ")
	return &cli.StringFlag{Name: "format", Value: formats[0], Usage: "print as `FORMAT`: " + list, Validator: func(s string) error {
		if !slices.Contains(formats, s) {
			return fmt.Errorf("the formats are %s", list)
		}
		return nil
	}}
}

// chosenFormat returns a formatFlag, for which --json is short.
func chosenFormat(c *cli.Command) (string, error) {
	switch format := c.String("format"); {
	case !c.Bool("json"):
		return format, nil
	case c.IsSet("format") && format != "json":
		return "", usagef(c, "--json and --format %s contradict each other", format)
	}
	return "json", nil
}
