package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/mattn/go-isatty"
	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
)

func renderCommand() *cli.Command {
	return &cli.Command{
		Name:      "render",
		Usage:     "print templates offline, from values that you give",
		ArgsUsage: "FILE",
		Description: `A value is named for the template function that reads it.

  reconcile render job.hcl --set key:app/port=8080 --set secret:kv/data/db:data.password=test
  reconcile render job.hcl --values test.yaml --template nginx.conf`,
		Flags: slices.Concat(inputFlags(), []cli.Flag{
			&cli.StringSliceFlag{Name: "set", Usage: "give a value, as `FUNCTION:NAME[:FIELD]=VALUE`"},
			&cli.StringSliceFlag{Name: "values", Usage: "take values from the YAML or JSON `FILE`", TakesFile: true},
			&cli.StringFlag{Name: "template", Usage: "print only the template whose destination or address ends in `NAME`"},
			&cli.IntFlag{Name: "index", Usage: "render for instance `N` of each group"},
			&cli.BoolFlag{Name: "show-sensitive", Usage: "print the values of sensitive variables, which are otherwise masked"},
			allowReadFlag(),
			jsonFlag(),
		}),
		Action: render,
	}
}

func render(ctx context.Context, c *cli.Command) error {
	in, err := input(c)
	if err != nil {
		return err
	}
	renderings, report, err := engine.Render(ctx, in, api.RenderQuery{
		Template: c.String("template"), Index: c.Int("index"), ShowSensitive: c.Bool("show-sensitive"),
		ValueFiles: c.StringSlice("values"), Values: c.StringSlice("set"), AllowRead: c.StringSlice("allow-read"),
	})
	showReport(report)
	if errors.Is(err, api.ErrInvalid) {
		err = errReported
	}
	switch {
	case renderings == nil:
		return err
	case c.Bool("json"):
		return errors.Join(err, printJSON(map[string][]api.Rendering{"templates": renderings}))
	}

	// A lone template is printed byte for byte, to be piped into the program that reads it.
	out, alone := bufio.NewWriter(os.Stdout), len(renderings) == 1 && err == nil
	for _, r := range renderings {
		if isatty.IsTerminal(os.Stdout.Fd()) {
			r.Text = printableLines(r.Text)
		}
		if !alone {
			r.Text = fmt.Sprintf("==> %s <==\n%s\n", api.Printable(r.Address), strings.TrimSuffix(r.Text, "\n"))
		}
		fmt.Fprint(out, r.Text)
	}
	return errors.Join(err, out.Flush())
}
