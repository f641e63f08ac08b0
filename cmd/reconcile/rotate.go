package main

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
)

func rotateCommand() *cli.Command {
	return &cli.Command{
		Name:      "rotate",
		Usage:     "renew an identity, certificate or secret now, or start a signer's rotation",
		ArgsUsage: "ADDRESS",
		Description: `  reconcile rotate web/proxy/certificate.server
  reconcile rotate signer.internal
  reconcile rotate --revoke signer.internal`,
		Flags: []cli.Flag{
			dataDirFlag(),
			&cli.BoolFlag{Name: "revoke", Usage: "the key has leaked: move every leaf off it now, and then stop trusting it"},
		},
		ShellComplete: completeAddress(""),
		Action: func(ctx context.Context, c *cli.Command) error {
			if err := wantArgs(c, 1); err != nil {
				return err
			}
			address, err := engine.NewClient(dataDir(c)).Rotate(ctx, c.Args().First(), c.Bool("revoke"))
			if err == nil {
				fmt.Println("rotating", api.Printable(address))
			}
			return err
		},
	}
}
