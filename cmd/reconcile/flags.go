package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/jobspec"
)

func dataDirFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "data-dir", Usage: "keep state and task directories in `DIR`", TakesFile: true,
		Value: ".reconcile", Sources: cli.EnvVars("RECONCILE_DATA_DIR"),
	}
}

func dataDir(c *cli.Command) string { return cmp.Or(c.String("data-dir"), ".reconcile") }

func locationFlags() []cli.Flag {
	return append([]cli.Flag{
		dataDirFlag(),
		&cli.StringFlag{Name: "key-file", Usage: "seal stored secrets with the 32 base64 bytes in `FILE` (default: a key in the data directory)", TakesFile: true},
		&cli.StringFlag{Name: "store", Usage: "share signers, keys and variables through `URL`, as etcd://HOST:PORT/PREFIX"},
		&cli.StringFlag{Name: "node", Usage: "this host's `NAME` in a shared store (default: its host name)"},
	}, accessFlags()...)
}

func pluginDirFlag() cli.Flag {
	return &cli.StringFlag{Name: "plugin-dir", Usage: "find each driver NAME as reconcile-driver-NAME in `DIR`", TakesFile: true}
}

func inputFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringSliceFlag{Name: "var", Usage: "set a variable of the job files, as `NAME=VALUE`"},
		&cli.StringSliceFlag{Name: "var-file", Usage: "set variables from `FILE`", TakesFile: true},
		pluginDirFlag(),
	}
}

// input returns the job files that a command was given.
func input(c *cli.Command) (engine.Input, error) {
	if c.NArg() == 0 {
		return engine.Input{}, usagef(c, "name a job file or a folder of them")
	}
	return optionalInput(c)
}

func optionalInput(c *cli.Command) (engine.Input, error) {
	drivers, err := drivers(c)
	advertise, _ := netip.ParseAddr(c.String("advertise")) // the flag has checked it, if the command has one
	return engine.Input{
		Paths:   c.Args().Slice(),
		Options: jobspec.Options{Vars: c.StringSlice("var"), VarFiles: c.StringSlice("var-file"), Environ: os.Environ(), Stdin: os.Stdin},
		Drivers: drivers, Advertise: advertise,
	}, err
}

func advertiseFlag() cli.Flag {
	return &cli.StringFlag{Name: "advertise", Value: "127.0.0.1", Usage: "publish ports, and list services, at this host's address `IP`", Validator: func(s string) error {
		_, err := netip.ParseAddr(s)
		return err
	}}
}

func allowReadFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "allow-read", Usage: "let templates read the files in `DIR`", TakesFile: true}
}

func allowWriteFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "allow-write", Usage: "let jobs put files below `DIR`", TakesFile: true}
}

// durationFlag takes days too.
func durationFlag(name, value, usage string) cli.Flag {
	return &cli.StringFlag{Name: name, Value: value, Usage: usage, Validator: func(s string) error {
		d, err := jobspec.ParseDuration(s)
		if err == nil && d <= 0 {
			err = fmt.Errorf("%s is not a positive duration", s)
		}
		return err
	}}
}

// duration returns a durationFlag, or 0 if it has no value.
func duration(c *cli.Command, name string) time.Duration {
	d, _ := jobspec.ParseDuration(c.String(name)) // the flag has checked it
	return d
}

func jsonFlag() cli.Flag { return &cli.BoolFlag{Name: "json", Usage: "print JSON"} }

func printJSON[T any](document T) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(document)
}

// wantArgs checks that a command has just the arguments that its usage names.
func wantArgs(c *cli.Command, n int) error {
	switch {
	case c.NArg() < n:
		return usagef(c, "missing argument: %s takes %s", c.Name, c.ArgsUsage)
	case c.NArg() > n:
		return usagef(c, "unexpected argument %q", c.Args().Get(n))
	}
	return nil
}
