package main

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
)

func bundleCommand() *cli.Command {
	return &cli.Command{
		Name:      "bundle",
		Usage:     "print the roots of a signer, in PEM",
		ArgsUsage: "[SIGNER]",
		Description: `With no name, it takes the only signer that has roots, or else "default".

  reconcile bundle > ca.crt
  reconcile bundle internal --json`,
		Flags:         []cli.Flag{dataDirFlag(), jsonFlag()},
		ShellComplete: completeAddress(func(r api.Resource) bool { return r.Kind == api.SignerKind }),
		Action: func(ctx context.Context, c *cli.Command) error {
			if err := wantArgs(c, min(c.NArg(), 1)); err != nil {
				return err
			}
			bundle, err := engine.NewClient(dataDir(c)).Bundle(ctx, c.Args().First())
			if err != nil {
				return err
			}
			if c.Bool("json") {
				return printJSON(bundle)
			}
			for _, root := range bundle.Roots {
				if _, err := fmt.Print(root.PEM); err != nil {
					return err
				}
			}
			return nil
		},
	}
}
