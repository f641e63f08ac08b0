package main

import (
	"io"
	"os"
	"strings"

	"github.com/mattn/go-isatty"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
)

// style is an ANSI SGR code.
type style string

const (
	plain  style = ""
	bold   style = "1"
	dim    style = "2"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
	cyan   style = "36"
)

// palette paints text, or leaves it be where colour is not wanted.
type palette bool

func paletteFor(f *os.File) palette {
	return palette(os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && isatty.IsTerminal(f.Fd()))
}

func (p palette) paint(s style, text string) string {
	if !bool(p) || s == plain || text == "" {
		return text
	}
	return "\x1b[" + string(s) + "m" + text + "\x1b[0m"
}

func (p palette) writeReport(w io.Writer, r api.Report) error {
	if p {
		return engine.WriteReport(w, r, engine.Colour)
	}
	return engine.WriteReport(w, r, engine.Text)
}

// printableLines is [api.Printable] for text that may have several lines.
func printableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = api.Printable(line)
	}
	return strings.Join(lines, "\n")
}
