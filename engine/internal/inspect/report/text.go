// Package report writes diagnostics for people, for programs and for CI systems.
// In each format, what users wrote stays text.
package report

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/hashicorp/hcl/v2"
	"golang.org/x/text/width"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/jobspec"
)

// A long source line is cut to this many characters on either side of the place.
const before, after = 60, 100

// Text writes each diagnostic under its FILE:LINE:COLUMN, with the line that it is about.
func Text(w io.Writer, diags jobspec.Diagnostics, files map[string]*hcl.File, colour bool) error {
	out := bufio.NewWriter(w)
	paint := func(code, text string) string {
		if !colour {
			return text
		}
		return "\x1b[" + code + "m" + text + "\x1b[0m"
	}
	var name string
	var lines [][]byte
	var number int // of line, which many diagnostics may share
	var line []rune
	for _, d := range diags {
		r := d.Range
		tint := map[jobspec.Severity]string{jobspec.SeverityError: "1;31", jobspec.SeverityWarning: "1;33", jobspec.SeverityNote: "1;36"}[d.Severity]
		switch {
		case r.Start.Line > 0:
			fmt.Fprintf(out, "%s:%d:%d: ", api.Printable(r.Filename), r.Start.Line, r.Start.Column)
		case r.Filename != "":
			fmt.Fprintf(out, "%s: ", api.Printable(r.Filename))
		}
		fmt.Fprintf(out, "%s %s\n", paint(tint, string(d.Severity)+":"), paint("1", api.Printable(d.Summary)))

		if r.Filename != name {
			if name, lines, number = r.Filename, nil, 0; files[name] != nil {
				lines = bytes.Split(files[name].Bytes, []byte("\n"))
			}
		}
		if 0 < r.Start.Line && r.Start.Line <= len(lines) {
			if number != r.Start.Line {
				number, line = r.Start.Line, bytes.Runes(bytes.TrimSuffix(lines[r.Start.Line-1], []byte("\r")))
			}
			text, indent, length := excerpt(line, r)
			gutter := fmt.Sprintf("%5d | ", r.Start.Line)
			fmt.Fprintf(out, "%s%s\n", paint("2", gutter), text)
			fmt.Fprintf(out, "%s%s%s\n", paint("2", strings.Repeat(" ", len(gutter)-2)+"| "), strings.Repeat(" ", indent), paint(tint, strings.Repeat("^", length)))
		}
		for detail := range strings.Lines(d.Detail) {
			fmt.Fprintf(out, "  %s\n", api.Printable(strings.TrimSuffix(detail, "\n")))
		}
		fmt.Fprintln(out)
	}
	return out.Flush()
}

// excerpt returns a source line as it is shown, and the cells of it to underline.
func excerpt(line []rune, r hcl.Range) (text string, indent, length int) {
	from, to := min(max(r.Start.Column-1, 0), len(line)), len(line)
	if r.End.Line == r.Start.Line {
		to = min(max(r.End.Column-1, from), to)
	}
	first, last := max(0, from-before), min(len(line), from+after)
	to = min(to, last)
	show := func(part []rune) string { return api.Printable(strings.ReplaceAll(string(part), "\t", "    ")) }
	head, marked, tail := show(line[first:from]), show(line[from:to]), show(line[to:last])
	if first > 0 {
		head = "..." + head
	}
	if last < len(line) {
		tail += "..."
	}
	return head + marked + tail, cells(head), max(1, cells(marked))
}

// cells returns how wide text is on a terminal.
func cells(text string) (n int) {
	for _, c := range text {
		switch kind := width.LookupRune(c).Kind(); {
		case unicode.Is(unicode.Mn, c):
		case kind == width.EastAsianWide || kind == width.EastAsianFullwidth:
			n += 2
		default:
			n++
		}
	}
	return n
}
