package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/mattn/go-isatty"
	"github.com/urfave/cli/v3"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
)

// maxLine is where a line with no end is broken.
const maxLine = 64 << 10

func logsCommand() *cli.Command {
	return &cli.Command{
		Name:      "logs",
		Usage:     "show what a task has written",
		ArgsUsage: "TASK",
		Description: `Each of the task's two streams goes to the same one of ours, byte for byte. On a
terminal, control characters are spelled out.

  reconcile logs proxy
  reconcile logs -f -n 20 --stderr web.1/proxy`,
		Flags: slices.Concat([]cli.Flag{dataDirFlag(), jsonLinesFlag()}, followFlags("lines"), []cli.Flag{
			&cli.BoolFlag{Name: "stdout", Usage: "show its standard output only"},
			&cli.BoolFlag{Name: "stderr", Usage: "show its standard error only, on our standard output"},
		}),
		ShellComplete: completeAddress("task"),
		Action:        logs,
	}
}

func logs(ctx context.Context, c *cli.Command) (err error) {
	if err := wantArgs(c, 1); err != nil {
		return err
	}
	ctx, stop := untilInterrupted(ctx, c)
	defer stop()
	var split []*lineWriter
	open := func(stream string, to *os.File) io.Writer {
		switch {
		case c.Bool("json"):
			split = append(split, &lineWriter{emit: lineAsJSON(jsonLines(), stream)})
		case isatty.IsTerminal(to.Fd()):
			split = append(split, &lineWriter{emit: func(line []byte) error {
				_, err := io.WriteString(to, taskText(line)+"\n")
				return err
			}})
		default:
			return to
		}
		return split[len(split)-1]
	}
	q := api.LogQuery{Task: c.Args().First(), Tail: c.Int("tail"), Follow: c.Bool("follow"), Offline: noteOffline}
	switch {
	case c.Bool("stdout") == c.Bool("stderr"):
		q.Stdout, q.Stderr = open("stdout", os.Stdout), open("stderr", os.Stderr)
	case c.Bool("stdout"):
		q.Stdout = open("stdout", os.Stdout)
	default:
		q.Stderr = open("stderr", os.Stdout)
	}
	err = engine.NewClient(dataDir(c)).Logs(ctx, q)
	for _, w := range split {
		err = errors.Join(err, w.flush())
	}
	return err
}

func lineAsJSON(encoder *json.Encoder, stream string) func([]byte) error {
	type line struct {
		Stream string `json:"stream"`
		Text   string `json:"text"`
	}
	return func(text []byte) error { return encoder.Encode(line{stream, string(text)}) }
}

// taskText makes a line that a task wrote safe for a terminal.
func taskText(line []byte) string {
	text := strings.TrimSuffix(string(line), "\r")
	if strings.Contains(text, "\x1b") {
		text = colours.ReplaceAllString(text, "")
	}
	return api.Printable(text)
}

// lineWriter calls emit for each line that is written to it, without its newline.
type lineWriter struct {
	emit    func([]byte) error
	partial []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		piece, ended := bytes.CutSuffix(piece, []byte("\n"))
		if w.partial = append(w.partial, piece...); !ended && len(w.partial) < maxLine {
			continue
		}
		if err := w.emit(w.partial); err != nil {
			return 0, err
		}
		w.partial = w.partial[:0]
	}
	return len(p), nil
}

// flush emits a last line that has no newline.
func (w *lineWriter) flush() error {
	if len(w.partial) == 0 {
		return nil
	}
	return w.emit(w.partial)
}
