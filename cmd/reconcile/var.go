package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/mattn/go-isatty"
	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/jobspec"
)

func varCommand() *cli.Command {
	flags := func() []cli.Flag {
		return append(locationFlags(), jsonFlag(), &cli.StringFlag{Name: "namespace", Value: "default", Usage: "use the variables of the jobs in namespace `NAME`"})
	}
	return &cli.Command{
		Name:  "var",
		Usage: "keep the variables that templates read with nomadVar, with or without a running engine",
		Commands: []*cli.Command{{
			Name:      "put",
			Usage:     "create a variable, or replace all of its items",
			ArgsUsage: "PATH KEY=VALUE...",
			Description: `KEY=@FILE takes a value from a file and KEY=- from standard input, byte for byte.
@FILE or - alone takes items from a JSON object of strings. For a value that
starts with @ or is -, write \@ or \-.

  reconcile var put shop/db user=shop password=- < password.txt
  reconcile var put shop/db @items.json`,
			Flags: flags(), Action: putVariable,
		}, {
			Name:        "get",
			Usage:       "print a variable's items, or the exact value of one",
			ArgsUsage:   "PATH [KEY]",
			Description: "  reconcile var get shop/db password",
			Flags:       flags(), Action: getVariable,
		}, {
			Name:        "list",
			Usage:       "list variables, without their items",
			Description: "  reconcile var list shop/",
			ArgsUsage:   "[PREFIX]",
			Flags:       flags(), Action: listVariables,
		}, {
			Name:        "delete",
			Usage:       "delete a variable; templates that need it keep their last output",
			Description: "  reconcile var delete shop/db",
			ArgsUsage:   "PATH",
			Flags:       flags(), Action: deleteVariable,
		}},
	}
}

func putVariable(ctx context.Context, c *cli.Command) error {
	if c.NArg() < 2 {
		return usagef(c, "missing argument: put takes %s", c.ArgsUsage)
	}
	items, err := readItems(c, c.Args().Tail())
	if err != nil {
		return err
	}
	admin, err := engine.NewAdmin(location(c))
	if err != nil {
		return err
	}
	changed, err := admin.Variables(c.String("namespace")).Put(ctx, c.Args().First(), items)
	if err != nil {
		return err
	}
	return printVariableChange(c, changed, "put %s\n", "%s is unchanged\n")
}

func deleteVariable(ctx context.Context, c *cli.Command) error {
	if err := wantArgs(c, 1); err != nil {
		return err
	}
	admin, err := engine.NewAdmin(location(c))
	if err != nil {
		return err
	}
	found, err := admin.Variables(c.String("namespace")).Delete(ctx, c.Args().First())
	if err != nil {
		return err
	}
	return printVariableChange(c, found, "deleted %s\n", "there is no variable %s\n")
}

func printVariableChange(c *cli.Command, changed bool, did, didNot string) error {
	path := strings.Trim(c.Args().First(), "/")
	if c.Bool("json") {
		return printJSON(struct {
			Path    string `json:"path"`
			Changed bool   `json:"changed"`
		}{path, changed})
	}
	if !changed {
		did = didNot
	}
	_, err := fmt.Printf(did, path)
	return err
}

// readItems gathers the items that put's arguments give. Its errors name an
// argument by its place, as its text may be a secret.
func readItems(c *cli.Command, args []string) (map[string]string, error) {
	items, stdinUsed := map[string]string{}, false
	for i, arg := range args {
		key, value, named := strings.Cut(arg, "=")
		if arg == "-" || strings.HasPrefix(arg, "@") {
			value, named = arg, false
		} else if !named {
			return nil, usagef(c, "item %d is not of the form KEY=VALUE", i+1)
		}
		if value == "-" && stdinUsed {
			return nil, usagef(c, "only one item can come from standard input")
		}
		stdinUsed = stdinUsed || value == "-"

		value, err := readValue(value)
		more := map[string]string{key: value}
		if err == nil && !named {
			more, err = parseItems(value)
		}
		if err != nil {
			return nil, fmt.Errorf("item %d: %w", i+1, err)
		}
		for key, value := range more {
			if _, twice := items[key]; twice {
				return nil, usagef(c, "the key %q is given twice", key)
			}
			items[key] = value
		}
	}
	return items, nil
}

func readValue(value string) (string, error) {
	from := os.Stdin
	switch {
	case value == `\-` || strings.HasPrefix(value, `\@`):
		return value[1:], nil
	case strings.HasPrefix(value, "@"):
		f, err := os.Open(value[1:])
		if err != nil {
			return "", fmt.Errorf(`its file cannot be opened: %w; for a value that starts with @, write \@`, errors.Unwrap(err))
		}
		defer f.Close()
		from = f
	case value != "-":
		return value, nil
	}
	// JSON may spend six bytes on each of a value's.
	const most = 8 * engine.MaxVariableSize
	text, err := io.ReadAll(io.LimitReader(from, most+1))
	if len(text) > most {
		err = fmt.Errorf("it is larger than the %d KiB that a variable may take", engine.MaxVariableSize>>10)
	}
	return string(text), err
}

func parseItems(text string) (map[string]string, error) {
	var given map[string]*string
	raw, err := jobspec.DecodeText([]byte(text))
	// The decoder would make U+FFFD of bad bytes and "" of a null, and its errors quote.
	if err != nil || !utf8.Valid(raw) || json.Unmarshal(raw, &given) != nil || slices.Contains(slices.Collect(maps.Values(given)), nil) {
		return nil, errors.New(`it is not a JSON object of strings, as {"user": "shop"}`)
	}
	items := make(map[string]string, len(given))
	for key, value := range given {
		items[key] = *value
	}
	return items, nil
}

func getVariable(ctx context.Context, c *cli.Command) error {
	if err := wantArgs(c, min(max(c.NArg(), 1), 2)); err != nil {
		return err
	}
	admin, err := engine.NewAdmin(location(c))
	if err != nil {
		return err
	}
	v, err := admin.Variables(c.String("namespace")).Get(ctx, c.Args().First())
	if err != nil {
		return err
	}
	keys := slices.Sorted(maps.Keys(v.Items))
	if c.NArg() == 2 {
		value, found := v.Items[c.Args().Get(1)]
		if !found {
			return fmt.Errorf("variable %s has no item %q; it has %s", v.Path, c.Args().Get(1), strings.Join(keys, ", "))
		}
		if c.Bool("json") {
			return printJSON(value)
		}
		if isatty.IsTerminal(os.Stdout.Fd()) {
			value = printableLines(strings.TrimSuffix(value, "\n")) + "\n"
		}
		_, err := fmt.Print(value)
		return err
	}
	if c.Bool("json") {
		return printJSON(v)
	}
	var text strings.Builder
	for _, key := range keys {
		text.WriteString(api.Printable(key+"="+v.Items[key]) + "\n")
	}
	_, err = fmt.Print(text.String())
	return err
}

func listVariables(ctx context.Context, c *cli.Command) error {
	if err := wantArgs(c, min(c.NArg(), 1)); err != nil {
		return err
	}
	admin, err := engine.NewAdmin(location(c))
	if err != nil {
		return err
	}
	list, err := admin.Variables(c.String("namespace")).List(ctx, c.Args().First())
	if err != nil {
		return err
	}
	if c.Bool("json") {
		return printJSON(struct {
			Variables []api.Variable `json:"variables"`
		}{append([]api.Variable{}, list...)})
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, v := range list {
		modified := "unreadable"
		if !v.Modified.IsZero() {
			modified = v.Modified.Format(time.RFC3339)
		}
		fmt.Fprintf(table, "%s\t%s\n", api.Printable(v.Path), modified)
	}
	return table.Flush()
}
