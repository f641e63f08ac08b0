package jobspec

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
)

var (
	ruleCannotReadFile           = NewRule("cannot-read-file", "Cannot read file")
	ruleInvalidCharacterEncoding = NewRule("invalid-character-encoding", "Invalid character encoding")
	ruleInvalidHeredoc           = NewRule("invalid-heredoc", "Invalid heredoc")
	ruleJSONJobsAreNotSupported  = NewRule("json-jobs-are-not-supported", "JSON jobs are not supported")
	ruleNotATextFile             = NewRule("not-a-text-file", "Not a text file")
)

// stdinName is the file name in the ranges of what is read from "-".
const stdinName = "<stdin>"

// Expand replaces each folder with the job files directly in it, by name: those
// that end in .hcl, .nomad or .job and are not hidden. A file that is named
// twice is listed once, and "-" stays as it is. The error names each path that
// is missing and each folder without a job file; the list holds the rest.
func Expand(paths []string) ([]string, error) {
	var files []string
	var errs []error
	for _, in := range expand(paths) {
		if in.err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", in.path, in.err))
		} else {
			files = append(files, in.path)
		}
	}
	return files, errors.Join(errs...)
}

// input is a file to load, or the reason why a path gives none.
type input struct {
	path     string
	inFolder bool
	err      error
}

func expand(paths []string) []input {
	var all []input
	seen := map[string]bool{}
	for _, path := range paths {
		for _, in := range expandOne(path) {
			if key := absolute(in.path); !seen[key] {
				seen[key] = true
				all = append(all, in)
			}
		}
	}
	return all
}

// absolute returns what tells a path from others.
func absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil && path != "-" {
		return abs
	}
	return path
}

func expandOne(path string) []input {
	if path == "-" {
		return []input{{path: path}}
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []input{{path: path, err: cause(err)}}
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return []input{{path: path, err: cause(err)}}
	}
	var found []input
	for _, e := range entries {
		if !hasJobFileName(e.Name()) {
			continue
		}
		name := filepath.Join(path, e.Name())
		if info, err := os.Stat(name); err != nil || info.Mode().IsRegular() {
			found = append(found, input{path: name, inFolder: true, err: cause(err)})
		}
	}
	if found == nil {
		return []input{{path: path, err: errors.New("the folder holds no .hcl, .nomad or .job file")}}
	}
	return found
}

// cause strips the operation and path from an error, for a message that has its own.
func cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

var errTooLarge = fmt.Errorf("it is larger than the limit of %d MiB", maxFileBytes>>20)

func readAll(r io.Reader) ([]byte, error) {
	src, err := io.ReadAll(io.LimitReader(r, maxFileBytes+1))
	if len(src) > maxFileBytes {
		return nil, errTooLarge
	}
	return src, cause(err)
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, cause(err)
	}
	defer f.Close()
	return readAll(f)
}

// readRegular is readFile for a path that nobody named, where opening a FIFO would hang.
func readRegular(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, cause(err)
	} else if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	return readFile(path)
}

// readInput reads a job or variable file.
func readInput(path string, stdin io.Reader) savedFile {
	switch {
	case path != "-":
		src, err := readFile(path)
		return savedFile{path, src, err}
	case stdin == nil:
		return savedFile{name: stdinName, err: errors.New("standard input is not available here")}
	}
	src, err := readAll(stdin)
	return savedFile{stdinName, src, err}
}

// cleanText turns a file as it was saved into UTF-8 with no byte-order mark,
// and with a line feed at the end of every line. Ranges refer to the result,
// also if it is not fit to be parsed.
func cleanText(saved []byte, name string, r *report) ([]byte, bool) {
	src, err := DecodeText(saved)
	if err != nil || bytes.IndexByte(src, 0) >= 0 {
		r.errorf(hcl.Range{Filename: name}, ruleNotATextFile,
			"The file holds NUL bytes, so it is binary, UTF-32, or UTF-16 without a byte-order mark. Save it as UTF-8.")
		return nil, false
	}
	if bytes.IndexByte(src, '\n') < 0 {
		src = bytes.ReplaceAll(src, []byte("\r"), []byte("\n"))
	} else if bytes.IndexByte(src, '\r') >= 0 {
		src = bytes.ReplaceAll(src, []byte("\r\n"), []byte("\n"))
	}
	if !utf8.Valid(src) {
		at := 0
		for c, size := utf8.DecodeRune(src); c != utf8.RuneError || size > 1; c, size = utf8.DecodeRune(src[at:]) {
			at += size
		}
		r.errorf(rangeAt(name, src, at), ruleInvalidCharacterEncoding, "The byte 0x%02X is not UTF-8. Save the file as UTF-8.", src[at])
		return bytes.ToValidUTF8(src, []byte("?")), false
	}
	if len(src) > 0 && src[len(src)-1] != '\n' {
		src = append(src[:len(src):len(src)], '\n')
	}
	return src, true
}

// rangeAt is the range of the character at a byte offset.
func rangeAt(name string, src []byte, offset int) hcl.Range {
	before := src[:offset]
	start := hcl.Pos{
		Line:   1 + bytes.Count(before, []byte("\n")),
		Column: 1 + utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:]),
		Byte:   offset,
	}
	_, size := utf8.DecodeRune(src[offset:])
	return hcl.Range{Filename: name, Start: start, End: hcl.Pos{Line: start.Line, Column: start.Column + 1, Byte: offset + size}}
}

func isJSON(src []byte) bool { return bytes.HasPrefix(bytes.TrimSpace(src), []byte("{")) }

var heredocWithTail = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^.?<<-?\w+[ \t]`) })

// olderSyntax has the way out of the errors that files written for HCL 1 meet, by HCL's summary.
var olderSyntax = map[string]string{
	"Invalid argument name":       `That was HCL 1. Drop the quotes, or put "=" before the brace: env = { "a.b" = "c" }.`,
	"Missing key/value separator": `Inside a value, what HCL 1 wrote as a block takes "=": name = { ... }.`,
}

// parse returns nil if the text is too broken to be worth decoding.
func parse(src []byte, name string, r *report) *hclsyntax.Body {
	if isJSON(src) {
		r.errorf(rangeAt(name, src, bytes.IndexByte(src, '{')), ruleJSONJobsAreNotSupported,
			"The file is JSON, as Nomad's API takes it. Give the job's HCL source instead.")
		return nil
	}
	if !checkShape(src, name, r) {
		return nil
	}
	f, diags := hclsyntax.ParseConfig(src, name, hcl.InitialPos)
	badHeredoc := func(d *hcl.Diagnostic) bool {
		return d.Subject != nil && heredocWithTail().Match(src[max(0, d.Subject.Start.Byte-1):])
	}
	// The lexer's errors come first, and it has read such a heredoc's text as code.
	if i := slices.IndexFunc(diags, badHeredoc); i > 0 && diags[0].Subject != nil && diags[i].Subject.Start.Byte < diags[0].Subject.Start.Byte {
		diags = diags[i:]
	}
	for _, d := range diags {
		if strings.Contains(d.Summary, "interpolation") && !strings.Contains(d.Detail, "$${") {
			d.Detail += ` To pass "${" on to a shell, write "$${".`
		}
		if fix := olderSyntax[d.Summary]; fix != "" {
			d.Detail += " " + fix
		}
		if badHeredoc(d) {
			r.errorf(*d.Subject, ruleInvalidHeredoc, "Nothing may follow the marker on its line, not even a space or a comment.")
			return nil
		}
		r.addHCL(hcl.Diagnostics{d}, hcl.Range{Filename: name})
		// After any other error the parser is guessing, and what it says next misleads.
		if d.Summary != "Attribute redefined" {
			return nil
		}
	}
	body, _ := f.Body.(*hclsyntax.Body)
	return body
}

// Format lays a job or variable file out in HCL's canonical way, as UTF-8 with
// line feeds. It returns nil if the file does not parse.
func Format(src []byte, filename string) ([]byte, Diagnostics) {
	var r report
	if len(src) > maxFileBytes {
		r.errorf(hcl.Range{Filename: filename}, ruleCannotReadFile, "%s.", sentence(errTooLarge))
		return nil, r.list
	}
	src, ok := cleanText(src, filename, &r)
	if !ok || parse(src, filename, &r) == nil || r.errors > 0 {
		return nil, r.list
	}
	return hclwrite.Format(src), nil
}

// sentence starts an error's text with a capital.
func sentence(err error) string {
	text := err.Error()
	_, size := utf8.DecodeRuneInString(text)
	return strings.ToUpper(text[:size]) + text[size:]
}
