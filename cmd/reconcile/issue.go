package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/jobspec"
)

func issueCommand() *cli.Command {
	return &cli.Command{
		Name:      "issue",
		Usage:     "write a short-lived certificate for a person or a laptop",
		ArgsUsage: "NAME",
		Description: `NAME is the common name. Vault is asked with your VAULT_TOKEN, or else the engine's.

  reconcile issue alice
  curl --cacert alice/ca.crt --cert alice/combined.pem https://localhost:8443/
  reconcile issue --signer corp --host laptop.corp.example --ttl 7d --out tls laptop`,
		Flags: []cli.Flag{
			dataDirFlag(),
			&cli.StringFlag{Name: "signer", Usage: "have the signer `NAME` sign it (default: the only one that can, or else \"default\")"},
			&cli.StringSliceFlag{Name: "host", Usage: "make it good for a server at `NAME`, a DNS name or an IP address"},
			&cli.StringSliceFlag{Name: "uri", Usage: "add `URI` to its names"},
			durationFlag("ttl", "12h", "make it last `DURATION`, up to 30d"),
			&cli.StringFlag{Name: "key-type", Usage: "make a key of `TYPE`: ecdsa-p256, ecdsa-p384, ed25519, rsa-2048 or rsa-4096 (default: the first, or what a Vault role requires)"},
			&cli.StringFlag{Name: "pkcs12-password-file", Usage: "also write PKCS #12 files, with the password in `FILE`", TakesFile: true},
			&cli.StringFlag{Name: "out", Usage: "write the files to `DIR` (default: a folder called NAME)", TakesFile: true},
			&cli.BoolFlag{Name: "force", Usage: "replace files that are not those of an earlier certificate for NAME"},
			jsonFlag(),
		},
		Action: issue,
	}
}

func issue(ctx context.Context, c *cli.Command) (err error) {
	if err := wantArgs(c, 1); err != nil {
		return err
	}
	q := api.IssueRequest{
		Signer: c.String("signer"), CommonName: c.Args().First(), Hosts: c.StringSlice("host"), URIs: c.StringSlice("uri"),
		KeyType: jobspec.KeyType(c.String("key-type")), TTL: duration(c, "ttl"), Token: strings.TrimSpace(os.Getenv("VAULT_TOKEN")),
	}
	dir := cmp.Or(c.String("out"), q.CommonName)
	if c.String("out") == "" && (!filepath.IsLocal(dir) || filepath.Base(dir) != dir) {
		return usagef(c, "%q cannot be the name of a folder, so pass --out", dir)
	}
	if q.Password, err = readPassword(c.String("pkcs12-password-file")); err != nil {
		return err
	}
	if !c.Bool("force") {
		if err := checkReplaceable(dir, q.CommonName); err != nil {
			return err
		}
	}
	issued, err := engine.NewClient(dataDir(c)).Issue(ctx, q)
	if err != nil {
		return err
	}
	if err := writeIssued(dir, issued.Files); err != nil {
		return err
	}
	if c.Bool("json") {
		for i := range issued.Files {
			issued.Files[i].Data = nil
		}
		return printJSON(issued)
	}
	if issued.Warning != "" {
		fmt.Fprintln(os.Stderr, "reconcile: warning:", issued.Warning)
	}
	_, err = fmt.Println(printableLines(fmt.Sprintf("wrote a certificate for %s to %s; %s signed it, and it is valid until %s",
		q.CommonName, dir, issued.Signer, issued.Certificate.NotAfter.Local().Format(time.RFC3339))))
	return err
}

// readPassword returns the one line of a file, or nil if no file is named.
func readPassword(path string) (*string, error) {
	if path == "" {
		return nil, nil
	}
	saved, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, err := jobspec.DecodeText(saved)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	password := strings.TrimRight(string(text), "\r\n")
	if strings.ContainsFunc(password, func(c rune) bool { return c < ' ' || c > '~' }) {
		return nil, fmt.Errorf("%s must hold one line of printable ASCII, as some programs take no other password", path)
	}
	return &password, nil
}

// checkReplaceable keeps a command with the wrong folder from costing someone else's key.
func checkReplaceable(dir, name string) error {
	combined := filepath.Join(dir, "combined.pem")
	if pair, err := tls.LoadX509KeyPair(combined, combined); err == nil && strings.EqualFold(pair.Leaf.Subject.CommonName, name) {
		return nil
	}
	for _, file := range []string{"tls.crt", "tls.key", "ca.crt", "combined.pem", "keystore.p12", "truststore.p12"} {
		if _, err := os.Lstat(filepath.Join(dir, file)); err == nil {
			return fmt.Errorf("%s is not from an earlier certificate for %s; pass --force to replace it, or another --out", filepath.Join(dir, file), name)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func writeIssued(dir string, files []api.IssuedFile) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for _, f := range files {
		var open func(*os.File) error
		if f.Public {
			open = func(f *os.File) error { return f.Chmod(0o644) }
		}
		if err := writeWhole(filepath.Join(dir, f.Name), f.Data, open); err != nil {
			return err
		}
	}
	return nil
}
