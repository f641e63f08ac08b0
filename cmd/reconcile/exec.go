package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/urfave/cli/v3"
	"golang.org/x/term"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
)

func execCommand() *cli.Command {
	return &cli.Command{
		Name:      "exec",
		Usage:     "run a command with a task's user, environment, folder and confinement",
		ArgsUsage: "TASK -- COMMAND...",
		Description: `Exits with the command's status. The command gets a terminal if our input and output are one.

  reconcile exec web.0/app -- sh
  reconcile exec web.0/app -- cat local/app.conf`,
		Flags:         []cli.Flag{dataDirFlag()},
		StopOnNthArg:  new(2), // flags after the command's name are its own, even with no --
		ShellComplete: completeAddress(func(r api.Resource) bool { return r.State == api.Running }),
		Action:        execInTask,
	}
}

func execInTask(ctx context.Context, c *cli.Command) error {
	if c.NArg() < 2 {
		return wantArgs(c, 2)
	}
	e := api.Exec{Task: c.Args().First(), Argv: c.Args().Tail(), Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	if in := int(os.Stdin.Fd()); term.IsTerminal(in) && term.IsTerminal(int(os.Stdout.Fd())) {
		// The terminal must be put back, whatever ends us.
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		defer stop()
		cooked, err := term.MakeRaw(in)
		if err != nil {
			return err
		}
		defer term.Restore(in, cooked) //nolint:errcheck // it fails only for a terminal that has gone
		e.Terminal = &api.Terminal{Name: os.Getenv("TERM"), Resized: watchSize(ctx)}
		e.Terminal.Size = terminalSize()
	}
	status, err := engine.NewClient(dataDir(c)).Exec(ctx, e)
	if err == nil && status != 0 {
		return exitStatus(status)
	}
	return err
}

func terminalSize() api.TerminalSize {
	columns, rows, _ := term.GetSize(int(os.Stdout.Fd())) // zero stands for unknown
	return api.TerminalSize{Rows: uint16(rows), Columns: uint16(columns)}
}

func watchSize(ctx context.Context) <-chan api.TerminalSize {
	sizes, signals := make(chan api.TerminalSize), make(chan os.Signal, 1)
	signal.Notify(signals, resizeSignal)
	go func() {
		defer signal.Stop(signals)
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case <-signals:
				select {
				case <-ctx.Done():
				case sizes <- terminalSize():
				}
			}
		}
	}()
	return sizes
}
