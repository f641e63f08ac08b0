package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/mattn/go-isatty"
	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/jobspec"
)

const (
	// maxLine is where a line with no end is broken.
	maxLine = 64 << 10

	// timestampLayout has a fixed width, so that lines sort and line up.
	timestampLayout = "2006-01-02T15:04:05.000000000Z07:00"
)

func logsCommand() *cli.Command {
	return &cli.Command{
		Name:      "logs",
		Usage:     "show what a task has written, or those of a group or a job",
		ArgsUsage: "ADDRESS",
		Description: `Each of the two streams goes to the same one of ours, in order of time. Lines of several
tasks begin with their addresses. On a terminal, control characters are spelled out.

  reconcile logs proxy
  reconcile logs --since 10m --timestamps web
  reconcile logs -f -n 20 --stderr web.1/proxy`,
		Flags: slices.Concat([]cli.Flag{dataDirFlag(), jsonLinesFlag()}, followFlags("lines"), []cli.Flag{
			&cli.BoolFlag{Name: "stdout", Usage: "show its standard output only"},
			&cli.BoolFlag{Name: "stderr", Usage: "show its standard error only, on our standard output"},
			&cli.StringFlag{Name: "since", Usage: "leave out what is older than `TIME`: a duration such as 10m, or a date and time"},
			&cli.BoolFlag{Name: "timestamps", Aliases: []string{"t"}, Usage: "begin each line with the time at which it was written"},
		}),
		ShellComplete: completeTasks(anyResource),
		Action:        logs,
	}
}

func logs(ctx context.Context, c *cli.Command) (err error) {
	if err := wantArgs(c, 1); err != nil {
		return err
	}
	both := c.Bool("stdout") == c.Bool("stderr")
	q := api.LogQuery{
		Address: c.Args().First(), Stdout: both || c.Bool("stdout"), Stderr: both || c.Bool("stderr"),
		Tail: c.Int("tail"), Follow: c.Bool("follow"), Offline: noteOffline,
	}
	if c.IsSet("since") {
		if q.Since, err = parseSince(c.String("since"), time.Now()); err != nil {
			return usageError{c, err}
		}
	}
	p := &logPrinter{json: c.Bool("json"), timestamps: c.Bool("timestamps"), stdout: newLogOutput(os.Stdout)}
	if p.stderr = p.stdout; both && !p.json {
		p.stderr = newLogOutput(os.Stderr)
	}
	return untilInterrupted(ctx, c, func(ctx context.Context) error {
		return errors.Join(engine.NewClient(dataDir(c)).Logs(ctx, q, p.print), p.close())
	})
}

var unixTime = regexp.MustCompile(`^\d+(\.\d+)?$`)

// parseSince takes what docker does: a duration, a Unix time, or a date with as much of
// a time as the user cares for. With no zone, that is local.
func parseSince(text string, now time.Time) (time.Time, error) {
	if d, err := jobspec.ParseDuration(text); err == nil && d >= 0 {
		return now.Add(-d), nil
	}
	if unixTime.MatchString(text) {
		if d, err := time.ParseDuration(text + "s"); err == nil {
			return time.Unix(0, 0).Add(d), nil
		}
	}
	for _, clock := range []string{"T15:04:05", "T15:04", "T15", ""} {
		for _, zone := range []string{"", "Z07:00"} {
			if t, err := time.ParseInLocation(time.DateOnly+clock+zone, strings.Replace(text, " ", "T", 1), now.Location()); err == nil {
				return t, nil
			}
		}
	}
	return time.Time{}, fmt.Errorf("--since takes a duration such as 10m, or a time such as 2030-01-02T15:04:05, and not %q", text)
}

// logOutput is one of our own streams.
type logOutput struct {
	*bufio.Writer
	terminal bool
}

func newLogOutput(f *os.File) logOutput {
	return logOutput{bufio.NewWriter(f), isatty.IsTerminal(f.Fd())}
}

// logPrinter writes chunks of output. It keeps the lines of different streams and tasks
// apart wherever it adds something to them.
type logPrinter struct {
	json, timestamps bool
	stdout, stderr   logOutput

	partial []api.LogChunk // the unfinished line of each stream that has one
}

func (p *logPrinter) to(c api.LogChunk) logOutput {
	if c.Stderr {
		return p.stderr
	}
	return p.stdout
}

func (p *logPrinter) print(c api.LogChunk) error {
	out := p.to(c)
	if !p.json && !p.timestamps && !out.terminal && c.Task == "" {
		_, _ = out.Write(c.Text) // Flush has the error
		return out.Flush()
	}
	for piece := range bytes.Lines(c.Text) {
		line := c
		text, ended := bytes.CutSuffix(piece, []byte("\n"))
		if line.Text = text; len(p.partial) > 0 {
			line = p.resume(line)
		}
		if ended || len(line.Text) >= maxLine {
			p.line(line)
		} else {
			line.Text = bytes.Clone(line.Text)
			p.partial = append(p.partial, line)
		}
	}
	return out.Flush()
}

// resume returns a piece with the start of its line, if that came earlier.
func (p *logPrinter) resume(piece api.LogChunk) api.LogChunk {
	i := slices.IndexFunc(p.partial, func(c api.LogChunk) bool { return c.Task == piece.Task && c.Stderr == piece.Stderr })
	if i < 0 {
		return piece
	}
	line := p.partial[i]
	line.Text, p.partial = append(line.Text, piece.Text...), slices.Delete(p.partial, i, i+1)
	return line
}

// line leaves an error to the next Flush.
func (p *logPrinter) line(l api.LogChunk) {
	out, at := p.to(l), ""
	if p.timestamps {
		at = l.Time.UTC().Format(timestampLayout)
	}
	if p.json {
		writeLineAsJSON(out, l, at)
		return
	}
	text := string(l.Text)
	if out.terminal {
		text = taskText(l.Text)
	}
	if l.Task != "" {
		_, _ = out.WriteString(api.Printable(l.Task) + " | ")
	}
	if at != "" {
		_, _ = out.WriteString(at + " ")
	}
	_, _ = out.WriteString(text + "\n")
}

func writeLineAsJSON(w io.Writer, l api.LogChunk, at string) {
	line := struct {
		Task   string `json:"task,omitempty"`
		Time   string `json:"time,omitempty"`
		Stream string `json:"stream"`
		Text   string `json:"text"`
	}{l.Task, at, "stdout", string(l.Text)}
	if l.Stderr {
		line.Stream = "stderr"
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(line) // the writer keeps the error
}

// close prints the last lines that have no newline.
func (p *logPrinter) close() error {
	for _, l := range p.partial {
		p.line(l)
	}
	return errors.Join(p.stdout.Flush(), p.stderr.Flush())
}

// taskText makes a line that a task wrote safe for a terminal.
func taskText(line []byte) string {
	text := strings.TrimSuffix(string(line), "\r")
	if strings.Contains(text, "\x1b") {
		text = colours.ReplaceAllString(text, "")
	}
	return api.Printable(text)
}
