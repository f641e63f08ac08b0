package main

import (
	"context"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine/api"
)

func rotateCommand() *cli.Command {
	return &cli.Command{
		Name:      "rotate",
		Usage:     "renew an identity, certificate or secret now, or start a signer's rotation",
		ArgsUsage: "ADDRESS",
		Description: `The address of a task, a group or a job stands for all its credentials.

  reconcile rotate web/proxy/certificate.server
  reconcile rotate signer.internal
  reconcile rotate --revoke signer.internal`,
		Flags: []cli.Flag{
			dataDirFlag(),
			&cli.BoolFlag{Name: "revoke", Usage: "the key has leaked: move every leaf off it now, and then stop trusting it"},
		},
		ShellComplete: completeAddress(api.Resource.Credential),
		Action: func(ctx context.Context, c *cli.Command) error {
			if err := wantArgs(c, 1); err != nil {
				return err
			}
			return give(ctx, c, api.Command{Verb: api.Rotate, Revoke: c.Bool("revoke")}, "rotating")
		},
	}
}
