package jobspec

import (
	"bytes"
	"math"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// IgnoreDirective starts a comment that silences notes and warnings by their rule.
const IgnoreDirective = "reconcile:ignore"

// ignored is the rules that one comment silences, and the lines on which it does.
type ignored struct {
	rules       []string
	first, last int
}

var (
	ruleInvalidIgnoreComment = NewRule("invalid-ignore-comment", "Invalid ignore comment")
	ruleUnknownRule          = NewRule("unknown-rule", "Unknown rule")
)

// ignores reports whether a comment of the file silences a rule at a place in it.
func (f *file) ignores(rule string, at hcl.Range) bool {
	return at.Filename == f.name && slices.ContainsFunc(f.ignored, func(i ignored) bool {
		return i.first <= at.Start.Line && at.Start.Line <= i.last && slices.Contains(i.rules, rule)
	})
}

// readIgnores finds the directives. One covers the argument or block that starts on its
// line, or for a comment on a line of its own, on the next line that is not a comment.
func (l *loader) readIgnores(body *hclsyntax.Body) {
	f := l.file
	if f.isJSON || !bytes.Contains(f.src, []byte(IgnoreDirective)) {
		return
	}
	ends := map[int]int{}
	lastLines(body, ends)
	tokens, _ := hclsyntax.LexConfig(f.src, f.name, hcl.InitialPos) // it has been parsed already
	var waiting []ignored
	codeLine := 0
	cover := func() {
		for _, i := range waiting {
			f.ignored = append(f.ignored, ignored{i.rules, codeLine, max(codeLine, ends[codeLine])})
		}
		waiting = nil
	}
	for _, t := range tokens {
		switch t.Type {
		case hclsyntax.TokenNewline:
		case hclsyntax.TokenComment:
			switch rules, wholeFile := l.directive(t); {
			case wholeFile:
				f.ignored = append(f.ignored, ignored{rules, 0, math.MaxInt})
			case rules != nil:
				if waiting = append(waiting, ignored{rules: rules}); t.Range.Start.Line == codeLine {
					cover()
				}
			}
		default:
			codeLine = t.Range.Start.Line
			cover()
		}
	}
}

// directive reads "reconcile:ignore RULE, RULE -- reason", or the same with ignore-file.
func (l *loader) directive(comment hclsyntax.Token) (rules []string, wholeFile bool) {
	text, _, _ := strings.Cut(strings.Trim(string(comment.Bytes), "#/* \t\n"), " --")
	words := strings.Fields(strings.ReplaceAll(text, ",", " "))
	if len(words) == 0 || !strings.HasPrefix(words[0], IgnoreDirective) {
		return nil, false
	}
	at := comment.Range // its first character, as the token takes in the line's end
	at.End = hcl.Pos{Line: at.Start.Line, Column: at.Start.Column + 1, Byte: at.Start.Byte + 1}
	if wholeFile = words[0] == IgnoreDirective+"-file"; len(words) == 1 || !wholeFile && words[0] != IgnoreDirective {
		l.warnf(at, ruleInvalidIgnoreComment,
			"Write %s RULE, or %[1]s-file RULE. validate names the rules of what it reports.", IgnoreDirective)
		return nil, false
	}
	l.checkRuleIDs(words[1:], "the comment", at)
	return words[1:], wholeFile
}

// checkRuleIDs warns of the IDs that no rule has. It is no error, as one may be of a newer release.
func (r *report) checkRuleIDs(ids []string, source string, at hcl.Range) {
	for _, id := range ids {
		if !slices.Contains(ruleIDs, id) {
			r.warnf(at, ruleUnknownRule, "No note or warning has the rule %q, which %s names.%s", id, source, r.suggest(id, slices.Values(ruleIDs)))
		}
	}
}

// lastLines maps each line on which an argument or a block starts to the one on which it ends.
func lastLines(body *hclsyntax.Body, ends map[int]int) {
	add := func(r hcl.Range) { ends[r.Start.Line] = max(ends[r.Start.Line], r.End.Line) }
	for _, a := range body.Attributes {
		add(a.Range())
	}
	for _, b := range body.Blocks {
		add(b.Range())
		lastLines(b.Body, ends)
	}
}
