// Command reconcile runs the tasks of HCL job files, and keeps their identities,
// templates and certificates fresh.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/urfave/cli/v3"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// errReported ends a command whose failure the user has been told of already.
var errReported = errors.New("already reported")

// usageError is a command line that makes no sense.
type usageError struct {
	command *cli.Command
	err     error
}

func (e usageError) Error() string {
	return fmt.Sprintf("%v\nRun '%s --help' for usage.", e.err, e.command.FullName())
}

func usagef(c *cli.Command, format string, args ...any) error {
	return usageError{c, fmt.Errorf(format, args...)}
}

func main() {
	err := newApp().Run(context.Background(), os.Args)
	if err == nil {
		return
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		os.Exit(int(status))
	}
	if !errors.Is(err, errReported) {
		fmt.Fprintln(os.Stderr, "reconcile:", printableLines(err.Error()))
	}
	var unknownTopic cli.ExitCoder
	if errors.As(err, &usageError{}) || (errors.As(err, &unknownTopic) && unknownTopic.ExitCode() == 3) {
		os.Exit(exitUsage)
	}
	os.Exit(exitFailure)
}

func newApp() *cli.Command {
	app := &cli.Command{
		Name:  "reconcile",
		Usage: "run tasks, and keep their identities, templates and certificates fresh",
		Description: `  reconcile run job.hcl
  reconcile status
  reconcile events --help`,
		Commands: []*cli.Command{
			runCommand(),
			validateCommand(),
			fmtCommand(),
			planCommand(),
			graphCommand(),
			renderCommand(),
			statusCommand(),
			eventsCommand(),
			logsCommand(),
			uiCommand(),
			reloadCommand(),
			stopCommand(),
			startCommand(),
			dispatchCommand(),
			gcCommand(),
			rotateCommand(),
			revokeCommand(),
			bundleCommand(),
			issueCommand(),
			restartCommand(),
			signalCommand(),
			execCommand(),
			varCommand(),
			storeCommand(),
			driverCommand(),
			versionCommand(),
		},
		HideVersion: true,
		Flags:       []cli.Flag{&cli.BoolFlag{Name: "version", Usage: "show the version of this binary", Local: true, HideDefault: true}},
		Action: func(ctx context.Context, c *cli.Command) error {
			if c.Bool("version") && c.NArg() == 0 {
				return showVersion(false)
			}
			return needSubcommand(ctx, c)
		},

		EnableShellCompletion:           true,
		ConfigureShellCompletionCommand: describeCompletion,

		ExitErrHandler: func(context.Context, *cli.Command, error) {}, // main picks the status
	}
	conform(app)
	return app
}

// conform has every command treat a wrong command line alike.
func conform(c *cli.Command) {
	c.DisableSliceFlagSeparator = true // a comma in a value is a comma
	c.OnUsageError = func(_ context.Context, c *cli.Command, err error, _ bool) error { return usageError{c, err} }
	if c.Action == nil {
		c.Action = needSubcommand
	}
	// A job file may well be called "help".
	c.HideHelpCommand = len(c.Commands) == 0
	for _, sub := range c.Commands {
		conform(sub)
	}
}

func needSubcommand(_ context.Context, c *cli.Command) error {
	if name := c.Args().First(); name != "" {
		return usagef(c, "unknown command %q", name)
	}
	var names []string
	for _, sub := range c.VisibleCommands() {
		names = append(names, sub.Name)
	}
	return usagef(c, "name a command: %s", strings.Join(names, ", "))
}
