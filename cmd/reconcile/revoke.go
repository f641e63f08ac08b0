package main

import (
	"context"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine/api"
)

func revokeCommand() *cli.Command {
	return &cli.Command{
		Name:      "revoke",
		Usage:     "revoke a certificate with its outside signer, and replace it under a new key",
		ArgsUsage: "ADDRESS",
		Description: `The address of a task, a group or a job stands for all its certificates.

  reconcile revoke web/proxy/certificate.site`,
		Flags:         []cli.Flag{dataDirFlag()},
		ShellComplete: completeAddress(func(r api.Resource) bool { return r.Kind == api.CertificateKind }),
		Action: func(ctx context.Context, c *cli.Command) error {
			if err := wantArgs(c, 1); err != nil {
				return err
			}
			return give(ctx, c, api.Command{Verb: api.Revoke}, "revoking")
		},
	}
}
