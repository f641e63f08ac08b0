package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine/api"
)

func driverListCommand() *cli.Command {
	return &cli.Command{
		Name:  "list",
		Usage: "show the built-in drivers and the plugins",
		Description: `It exits 1 if a plugin cannot be used.

  reconcile driver list --plugin-dir /usr/lib/reconcile`,
		Flags:  []cli.Flag{pluginDirFlag(), jsonFlag()},
		Action: listDrivers,
	}
}

type listedDriver struct {
	Name    string   `json:"name"`
	Builtin bool     `json:"builtin"`
	Version string   `json:"version,omitempty"`
	Can     []string `json:"capabilities,omitempty"`
	Options []string `json:"options,omitempty"`
	Error   string   `json:"error,omitempty"`
}

func listDrivers(ctx context.Context, c *cli.Command) error {
	if err := wantArgs(c, 0); err != nil {
		return err
	}
	where, err := drivers(c)
	if err != nil {
		return err
	}
	found, err := where.List(ctx)
	if err != nil {
		return err
	}
	var list []listedDriver
	var outcome error
	for _, f := range found {
		d := listedDriver{Name: f.Name, Builtin: f.Builtin, Version: f.Info.Version}
		can := f.Info.Capabilities
		for i, has := range []bool{can.Signals, can.Scripts, can.Container, can.Mounts, can.Limits, can.Network} {
			if has {
				d.Can = append(d.Can, []string{"signals", "scripts", "container", "mounts", "limits", "network"}[i])
			}
		}
		for _, o := range f.Info.Options {
			d.Options = append(d.Options, o.Name)
		}
		if f.Err != nil {
			d.Error, outcome = f.Err.Error(), errReported
		}
		list = append(list, d)
	}
	if c.Bool("json") {
		err = printJSON(map[string][]listedDriver{"drivers": list})
	} else {
		err = printDrivers(list)
	}
	if err != nil {
		return err
	}
	return outcome
}

func printDrivers(list []listedDriver) error {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(w, "NAME\tFROM\tVERSION\tCAN") // Flush has any error
	for _, d := range list {
		from, last := "plugin", strings.Join(d.Can, ", ")
		if d.Builtin {
			from = "built in"
		}
		if d.Error != "" {
			last = "error: " + d.Error
		}
		_, _ = fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", d.Name, from, api.Printable(d.Version), api.Printable(last))
	}
	return w.Flush()
}
