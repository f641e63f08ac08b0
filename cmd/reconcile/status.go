package main

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v3"
)

func statusCommand() *cli.Command {
	return &cli.Command{
		Name:  "status",
		Usage: "show the state of every resource of the running engine",
		Flags: []cli.Flag{dataDirFlag(), jsonFlag()},
		Action: func(ctx context.Context, c *cli.Command) error {
			if err := wantArgs(c, 0); err != nil {
				return err
			}
			status, err := client(c).Status(ctx)
			if err != nil {
				return err
			}
			if c.Bool("json") {
				return printJSON(status)
			}
			for _, r := range status.Resources {
				fmt.Println(printable(r.Address), r.State, printable(r.Error))
			}
			return nil
		},
	}
}
