package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
)

// maxBackup is the size of the largest file that restore reads.
const maxBackup = 1 << 30

// accessFlags take etcdctl's variables. The password has no flag, since anyone on
// the host can read a command line.
func accessFlags() []cli.Flag {
	file := func(name, variable, usage string) cli.Flag {
		return &cli.StringFlag{Name: name, Usage: usage, TakesFile: true, Sources: cli.EnvVars(variable)}
	}
	return []cli.Flag{
		file("store-cacert", "ETCDCTL_CACERT", "verify etcd with the CA in `FILE`"),
		file("store-cert", "ETCDCTL_CERT", "show etcd the client certificate in `FILE`"),
		file("store-key", "ETCDCTL_KEY", "the private key of --store-cert, in `FILE`"),
		&cli.StringFlag{Name: "store-user", Usage: "log in to etcd as `NAME`, with $ETCDCTL_PASSWORD (default: $ETCDCTL_USER)"},
		durationFlag("store-lease", engine.DefaultStoreLease.String(), "count this host as live for `DURATION` after etcd last heard from it"),
	}
}

func location(c *cli.Command) engine.Location {
	l := engine.Location{DataDir: dataDir(c), KeyFile: c.String("key-file"), Node: c.String("node")}
	s := &l.Store
	s.URL, s.Lease = c.String("store"), duration(c, "store-lease")
	s.CAFile, s.CertFile, s.KeyFile = c.String("store-cacert"), c.String("store-cert"), c.String("store-key")
	s.User, s.Password = c.String("store-user"), os.Getenv("ETCDCTL_PASSWORD")
	if s.User == "" {
		var password string
		if s.User, password, _ = strings.Cut(os.Getenv("ETCDCTL_USER"), ":"); s.Password == "" {
			s.Password = password
		}
	}
	return l
}

func storeCommand() *cli.Command {
	return &cli.Command{
		Name:  "store",
		Usage: "move, back up and restore signers, issuer keys and variables",
		Commands: []*cli.Command{{
			Name:  "migrate",
			Usage: "move a data directory's signers, issuer keys and variables into etcd",
			Description: `End the engine first; with --keep-tasks its tasks run on, and trust what they did.

  reconcile store migrate --store etcd://etcd1:2379/prod --key-file shared.key`,
			Flags: append(locationFlags(), jsonFlag(),
				&cli.BoolFlag{Name: "discard-local", Usage: "move nothing: give up this host's, and take those in etcd"}),
			Action: migrate,
		}, {
			Name:        "backup",
			Usage:       "write signers, issuer keys and variables to a sealed file, or with - to standard output",
			Description: "  reconcile store backup --key-file shared.key backup.sealed",
			ArgsUsage:   "FILE",
			Flags:       append(locationFlags(), jsonFlag()),
			Action:      backup,
		}, {
			Name:        "restore",
			Usage:       "put a backup, or with - standard input, into etcd or a data directory",
			Description: "  reconcile store restore --key-file shared.key backup.sealed",
			ArgsUsage:   "FILE",
			Flags: append(locationFlags(), jsonFlag(),
				&cli.BoolFlag{Name: "force", Usage: "replace what has another value; with no --store, take the data directory out of etcd"}),
			Action: restore,
		}},
	}
}

func migrate(ctx context.Context, c *cli.Command) error {
	if err := wantArgs(c, 0); err != nil {
		return err
	}
	if c.String("store") == "" {
		return usagef(c, "name the store to move to with --store")
	}
	admin, err := engine.NewAdmin(location(c))
	if err != nil {
		return err
	}
	keys, err := admin.Migrate(ctx, c.Bool("discard-local"))
	if err != nil {
		return err
	}
	return printKeys(c, "moved", keys, "from now on, run this host with this --store and --key-file")
}

func backup(ctx context.Context, c *cli.Command) error {
	if err := wantArgs(c, 1); err != nil {
		return err
	}
	admin, err := engine.NewAdmin(location(c))
	if err != nil {
		return err
	}
	file, keys, err := admin.Backup(ctx)
	if err != nil {
		return err
	}
	path := c.Args().First()
	if path == "-" {
		_, err := os.Stdout.Write(file)
		if info, statErr := os.Stdout.Stat(); err == nil && statErr == nil && info.Mode().IsRegular() {
			err = os.Stdout.Sync()
		}
		return err
	}
	if err := writeBackup(path, file); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return printKeys(c, "saved", keys, "keep the key file too, apart from the backup: nothing else opens it")
}

// writeBackup replaces an earlier backup in one step, and no other file.
func writeBackup(path string, file []byte) error {
	if info, err := os.Lstat(path); err == nil {
		if !info.Mode().IsRegular() {
			return errors.New("it is not a regular file; use - for standard output")
		}
		if old, err := os.ReadFile(path); err != nil {
			return err
		} else if len(old) > 0 && !engine.IsBackup(old) {
			return errors.New("it exists and is not a backup")
		}
	}
	return writeWhole(path, file, nil)
}

func restore(ctx context.Context, c *cli.Command) (err error) {
	if err := wantArgs(c, 1); err != nil {
		return err
	}
	from := os.Stdin
	if path := c.Args().First(); path != "-" {
		if from, err = os.Open(path); err != nil {
			return err
		}
		defer from.Close()
	}
	file, err := io.ReadAll(io.LimitReader(from, maxBackup+1))
	if err != nil {
		return err
	}
	if len(file) > maxBackup {
		return errors.New("the file is over the limit of 1 GiB for a backup")
	}
	admin, err := engine.NewAdmin(location(c))
	if err != nil {
		return err
	}
	keys, kept, err := admin.Restore(ctx, file, c.Bool("force"))
	if err != nil {
		return err
	}
	last := "the store now holds all that the backup does"
	for _, key := range kept {
		fmt.Fprintf(os.Stderr, "kept the newer %s: the one in the backup has a key that was revoked since\n", api.Printable(key))
		last = "the store now holds all else that the backup does"
	}
	return printKeys(c, "restored", keys, last)
}

func printKeys(c *cli.Command, verb string, keys []string, last string) error {
	if c.Bool("json") {
		return printJSON(struct {
			Keys []string `json:"keys"`
		}{append([]string{}, keys...)})
	}
	for _, key := range keys {
		fmt.Println(verb, api.Printable(key))
	}
	fmt.Println(last)
	return nil
}

func allNodesFlag() cli.Flag {
	return &cli.BoolFlag{Name: "all-nodes", Usage: "show each live host of the store, and who lags in a rotation"}
}

// statusOfNodes is status --all-nodes.
func statusOfNodes(ctx context.Context, c *cli.Command) error {
	if err := wantArgs(c, 0); err != nil {
		return err
	}
	admin, err := engine.NewAdmin(location(c))
	if err != nil {
		return err
	}
	nodes, err := admin.Nodes(ctx)
	if err != nil {
		return err
	}
	if c.Bool("json") {
		err = printJSON(struct {
			Nodes []api.Node `json:"nodes"`
		}{nodes})
	} else {
		err = printNodes(nodes)
	}
	for _, n := range nodes {
		if err == nil && c.Bool("check") && n.Troubled > 0 {
			err = fmt.Errorf("node %s has resources that are stale or have failed", n.Name)
		}
	}
	return err
}

func printNodes(nodes []api.Node) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NODE\tRUNNING\tSTATE")
	for _, n := range nodes {
		var notes []string
		for _, lag := range n.Lags {
			note := "lags on " + lag.Address
			if len(lag.Tasks) > 0 {
				note += " (" + strings.Join(lag.Tasks, ", ") + ")"
			}
			notes = append(notes, note)
		}
		if n.Troubled > 0 {
			notes = append(notes, fmt.Sprintf("%d stale or failed (%s)", n.Troubled, strings.Join(n.Trouble, ", ")))
		}
		if len(notes) == 0 {
			notes = []string{"ok"}
		}
		fmt.Fprintf(table, "%s\t%d/%d\t%s\n", api.Printable(n.Name), n.Running, n.Tasks, api.Printable(strings.Join(notes, "; ")))
	}
	return table.Flush()
}
