package main

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/urfave/cli/v3"
)

// version is set by the linker in a build by make.
var version string

// currentVersion falls back on what the go command recorded, as for `go install`.
func currentVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}

func versionCommand() *cli.Command {
	return &cli.Command{
		Name:        "version",
		Usage:       "show the version of this binary",
		Description: "  reconcile version --json",
		Flags:       []cli.Flag{jsonFlag()},
		Action: func(_ context.Context, c *cli.Command) error {
			if err := wantArgs(c, 0); err != nil {
				return err
			}
			return showVersion(c.Bool("json"))
		},
	}
}

func showVersion(asJSON bool) error {
	v := struct {
		Version  string `json:"version"`
		Go       string `json:"go"`
		Platform string `json:"platform"`
	}{currentVersion(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
	if asJSON {
		return printJSON(v)
	}
	_, err := fmt.Printf("reconcile %s (%s, %s)\n", v.Version, v.Go, v.Platform)
	return err
}
