package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/plugins/driver/drivertest"
)

func driverTestCommand() *cli.Command {
	return &cli.Command{
		Name:      "test",
		Usage:     "run the conformance suite against a plugin",
		ArgsUsage: "PATH",
		Description: `It launches the plugin and has it run real tasks. The name of a built-in driver
tests that one.

  reconcile driver test ./reconcile-driver-mine
  reconcile driver test raw_exec`,
		Flags:  []cli.Flag{jsonFlag()},
		Action: testDriver,
	}
}

type checkResult struct {
	Name   string `json:"name"`
	Result string `json:"result"` // pass, fail or skip
	Detail string `json:"detail,omitempty"`
}

func testDriver(ctx context.Context, c *cli.Command) error {
	if err := wantArgs(c, 1); err != nil {
		return err
	}
	argv, err := driverArgv(c, c.Args().First())
	if err != nil {
		return err
	}
	// The suite ends the tasks that it started, if it is let.
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()

	results, p := []checkResult{}, paletteFor(os.Stdout)
	err = drivertest.Check(ctx, argv, func(r drivertest.Result) {
		result, look := checkResult{r.Name, "pass", ""}, green
		if r.Err != nil {
			result.Result, result.Detail, look = "fail", r.Err.Error(), red
		} else if r.Skipped != "" {
			result.Result, result.Detail, look = "skip", r.Skipped, yellow
		}
		if results = append(results, result); c.Bool("json") {
			return
		}
		fmt.Printf("%s  %s\n", p.paint(look, result.Result), result.Name)
		if result.Detail != "" {
			fmt.Printf("      %s\n", printable(result.Detail))
		}
	})
	if c.Bool("json") {
		return errors.Join(err, printJSON(map[string][]checkResult{"checks": results}))
	}
	return err
}

func driverArgv(c *cli.Command, path string) ([]string, error) {
	where, err := drivers(c)
	if err != nil {
		return nil, err
	}
	for _, b := range where.Builtins {
		if b.Info.Name == path {
			return b.Command, nil
		}
	}
	if _, err := os.Stat(path); err != nil {
		return nil, err
	}
	path, err = filepath.Abs(path)
	return []string{path}, err
}
