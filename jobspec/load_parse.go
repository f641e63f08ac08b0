package jobspec

import (
	"bytes"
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
	ruleJSONJobsAreNotSupported  = NewRule("json-jobs-are-not-supported", "JSON for Nomad's API is not supported")
	ruleNotATextFile             = NewRule("not-a-text-file", "Not a text file")
)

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

var heredocWithTail = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^.?<<-?\w+[ \t]`) })

// olderSyntax has the way out of the errors that files written for HCL 1 meet, by HCL's summary.
var olderSyntax = map[string]string{
	"Invalid argument name":       `That was HCL 1. Drop the quotes, or put "=" before the brace: env = { "a.b" = "c" }.`,
	"Missing key/value separator": `Inside a value, what HCL 1 wrote as a block takes "=": name = { ... }.`,
}

// explainSyntax adds the way out to the errors that people often meet.
func explainSyntax(d *hcl.Diagnostic) {
	if strings.Contains(d.Summary, "interpolation") && !strings.Contains(d.Detail, "$${") {
		d.Detail += ` To pass "${" on to a shell, write "$${".`
	}
	if fix := olderSyntax[d.Summary]; fix != "" {
		d.Detail += " " + fix
	}
}

// parse returns nil if the text is too broken to be worth decoding.
func parse(src []byte, name string, r *report) *hclsyntax.Body {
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
		explainSyntax(d)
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
	if ok && isJSON(src) {
		if readJobJSON(src, filename, &r) == nil {
			return nil, r.list
		}
		return formatJSON(src), nil
	}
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
