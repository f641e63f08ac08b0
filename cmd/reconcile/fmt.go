package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/mattn/go-isatty"
	"github.com/rogpeppe/go-internal/diff"
	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/jobspec"
)

// maxFormatBytes is above the largest job file, so that Format is the one to refuse it.
const maxFormatBytes = 16 << 20

func fmtCommand() *cli.Command {
	return &cli.Command{
		Name:      "fmt",
		Usage:     "lay job and variable files out in HCL's canonical way",
		ArgsUsage: "FILE...",
		Description: `Rewrites the files, and lists those that changed. With "-" it is a filter.

  reconcile fmt jobs/
  reconcile fmt --check --diff jobs/`,
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "check", Usage: "write nothing; list the files that would change, and fail if there are any"},
			&cli.BoolFlag{Name: "diff", Usage: "also show what changes, as a unified diff"},
			onlyJobsFlag(),
			jsonFlag(),
		},
		Action: formatFiles,
	}
}

func formatFiles(_ context.Context, c *cli.Command) error {
	check := c.Bool("check")
	switch paths := c.Args().Slice(); {
	case len(paths) == 0:
		return usagef(c, "name a file, a folder, or - for standard input")
	case c.Bool("diff") && c.Bool("json"):
		return usagef(c, "--diff does not go with --json")
	case !check && slices.Contains(paths, "-") && (len(paths) > 1 || c.Bool("json")):
		return usagef(c, "with - the output is the formatted text, so it goes with no other file and no --json")
	}
	paths, failure := jobspec.Expand(c.Args().Slice())
	if c.Bool("only-jobs") {
		paths = slices.DeleteFunc(paths, jobspec.IsForeign)
	}
	changed := []string{}
	var invalid bool
	for _, path := range paths {
		differs, err := formatFile(path, check, c.Bool("diff"))
		if errors.Is(err, errReported) {
			invalid = true
		} else {
			failure = errors.Join(failure, err)
		}
		if differs != nil {
			if changed = append(changed, path); !c.Bool("json") {
				fmt.Println(api.Printable(path))
			}
			if c.Bool("diff") {
				fmt.Print(differs.unified())
			}
		}
	}
	if c.Bool("json") {
		failure = errors.Join(failure, printJSON(map[string][]string{"changed": changed}))
	}
	if failure == nil && (invalid || check && len(changed) > 0) {
		return errReported
	}
	return failure
}

// rewrite is a file's text before and after.
type rewrite struct {
	name      string
	old, next []byte
}

// unified returns a diff that patch can apply, unless it goes to a terminal.
func (r rewrite) unified() string {
	_, text, _ := strings.Cut(string(diff.Diff("old/"+r.name, r.old, "new/"+r.name, r.next)), "\n") // its first line is a command
	if isatty.IsTerminal(os.Stdout.Fd()) {
		return printableLines(strings.ReplaceAll(text, "\r\n", "\n"))
	}
	return text
}

// formatFile returns how a file is, or with check would be, rewritten, or nil if it is not.
// The standard input is written to the standard output, unless its diff is wanted.
func formatFile(path string, check, wantDiff bool) (*rewrite, error) {
	from, name := os.Stdin, "<stdin>"
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		from, name = f, path
	}
	src, err := io.ReadAll(io.LimitReader(from, maxFormatBytes))
	if err != nil {
		return nil, err
	}
	formatted, diags := jobspec.Format(src, name)
	if diags.HasErrors() {
		report := api.Report{Diagnostics: diags, Files: map[string]*hcl.File{name: {Bytes: jobspec.Excerptable(src)}}}
		if err := paletteFor(os.Stderr).writeReport(os.Stderr, report); err != nil {
			return nil, err
		}
		return nil, errReported
	}
	// A checkout on Windows has CRLF throughout, which is no matter of layout.
	text, err := jobspec.DecodeText(src)
	if err != nil {
		return nil, err
	}
	if lines := bytes.Count(text, []byte("\n")); lines > 0 && lines == bytes.Count(text, []byte("\r\n")) {
		formatted = bytes.ReplaceAll(formatted, []byte("\n"), []byte("\r\n"))
	}
	switch {
	case path == "-" && !check && !wantDiff:
		_, err := os.Stdout.Write(formatted)
		return nil, err
	case bytes.Equal(src, formatted):
		return nil, nil
	case check || path == "-":
		return &rewrite{name, src, formatted}, nil
	}
	if err := errors.Join(from.Close(), replaceFile(path, formatted)); err != nil { // Windows replaces no open file
		return nil, fmt.Errorf("rewriting %s: %w", path, err)
	}
	return &rewrite{name, src, formatted}, nil
}

// replaceFile gives a file new content in one step. Its mode, its owner and the links to it stay.
func replaceFile(path string, content []byte) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errors.New("it is not a regular file")
	case info.Mode().Perm()&0o222 == 0:
		return errors.New("it is read-only")
	}
	return writeWhole(path, content, func(f *os.File) error {
		return errors.Join(copyOwner(f, info), f.Chmod(info.Mode().Perm()))
	})
}
