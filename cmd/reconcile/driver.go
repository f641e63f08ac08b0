package main

import (
	"context"
	"fmt"
	"os"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/drivers/docker"
	"github.com/reconcile/reconcile/drivers/exec"
	"github.com/reconcile/reconcile/drivers/external"
	"github.com/reconcile/reconcile/drivers/rawexec"
	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/host"
)

func builtins() []driver.Plugin {
	return []driver.Plugin{docker.Plugin(), exec.Plugin(), external.Plugin(), docker.PodmanPlugin(), rawexec.Plugin()}
}

// drivers returns where drivers are found. A built-in one is this program, run again.
func drivers(c *cli.Command) (engine.Drivers, error) {
	self, err := os.Executable()
	if err != nil {
		return engine.Drivers{}, fmt.Errorf("finding this program, which serves the built-in drivers: %w", err)
	}
	d := engine.Drivers{PluginDir: c.String("plugin-dir")}
	for _, p := range builtins() {
		d.Builtins = append(d.Builtins, host.Builtin{Info: p.Info, Command: []string{self, "driver", "serve", p.Info.Name}})
	}
	return d, nil
}

func driverCommand() *cli.Command {
	return &cli.Command{
		Name:  "driver",
		Usage: "list and test drivers",
		Commands: []*cli.Command{
			driverListCommand(),
			driverTestCommand(),
			{Name: "serve", Usage: "serve a built-in driver to the engine that launched it", ArgsUsage: "NAME", Hidden: true, Action: serveDriver},
		},
	}
}

func serveDriver(_ context.Context, c *cli.Command) error {
	for _, p := range builtins() {
		if p.Info.Name == c.Args().First() {
			return driver.Serve(p)
		}
	}
	return usagef(c, "there is no built-in driver %q", c.Args().First())
}
