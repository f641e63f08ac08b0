package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/mattn/go-isatty"
	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/plugins/driver/drivertest"
	"github.com/reconcile/reconcile/plugins/host"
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
	if err := checkPluginFile(ctx, argv[0]); err != nil {
		return err
	}

	results, p := []checkResult{}, paletteFor(os.Stdout)
	erase := func() {}
	begin := func(step drivertest.Progress) {
		if !c.Bool("json") {
			erase = showProgress(step)
		}
	}
	err = drivertest.CheckWithProgress(ctx, argv, begin, func(r drivertest.Result) {
		erase()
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
			fmt.Printf("      %s\n", api.Printable(result.Detail))
		}
	})
	if erase(); c.Bool("json") {
		return errors.Join(err, printJSON(map[string][]checkResult{"checks": results}))
	}
	return err
}

// showProgress names the check that runs. On a terminal, erase makes room for its result.
func showProgress(step drivertest.Progress) (erase func()) {
	line := fmt.Sprintf("run   %s (%d of %d)", step.Name, step.Number, step.Total)
	if !isatty.IsTerminal(os.Stderr.Fd()) {
		fmt.Fprintln(os.Stderr, line)
		return func() {}
	}
	fmt.Fprint(os.Stderr, line)
	return sync.OnceFunc(func() { fmt.Fprintf(os.Stderr, "\r%*s\r", len(line), "") })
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

// checkPluginFile refuses a plugin file that run would refuse.
func checkPluginFile(ctx context.Context, path string) error {
	name, ok := strings.CutPrefix(filepath.Base(path), "reconcile-driver-")
	if !ok {
		return nil
	}
	h := host.New(host.Config{PluginDir: filepath.Dir(path)})
	_, err := h.Info(ctx, name)
	if errors.Is(err, host.ErrNotFound) {
		err = nil // no driver can have that name, so the file is not yet installed as one
	}
	return errors.Join(err, h.Close())
}
