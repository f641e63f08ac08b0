package jobspec

import (
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// The limits that docs/jobs.md states.
const (
	maxFileBytes    = 8 << 20
	maxSymbols      = 2_000_000 // punctuation marks and line ends in a file
	maxDepth        = 256
	maxStringPieces = 20_000  // lines and interpolations of one string
	maxItems        = 500_000 // blocks and arguments in a file, once dynamic is expanded
	maxCount        = 10_000
	maxInstances    = 100_000 // of tasks, in a job
	maxNameBytes    = 128
	maxErrors       = 500
	maxComparisons  = 200_000 // of names in a file; past it, suggestions are left out

	// Values are measured in bytes, with elementSize for each element.
	elementSize  = 64
	maxValueSize = 8 << 20
	maxWork      = 128 << 20 // all the values that one file computes
	maxExponent  = 1024      // binary
)

var ruleStringTooLong = NewRule("string-too-long", "String too long")

// checkShape refuses text that would cost HCL's recursive parser and
// evaluator too much stack, memory or time. It must pass before they see it.
func checkShape(src []byte, name string, r *report) bool {
	if isPlain(src) {
		return true
	}
	if len(src) > maxSymbols && countSymbols(src) > maxSymbols {
		r.errorf(hcl.Range{Filename: name}, ruleFileTooLarge, "A file may hold at most %d punctuation marks and line ends.", maxSymbols)
		return false
	}
	tokens, _ := hclsyntax.LexConfig(src, name, hcl.InitialPos) // the parser repeats these diagnostics
	return checkTokens(tokens, level{lines: true}, r, func(at hcl.Range) hcl.Range { return at })
}

const hugeNumberDetail = "A number may have at most 300 digits, and an exponent of at most two."

// checkTokens is checkShape for the tokens of a file or of a string. inFile gives their ranges.
func checkTokens(tokens hclsyntax.Tokens, outermost level, r *report, inFile func(hcl.Range) hcl.Range) bool {
	n := nesting{levels: []level{outermost}}
	for i, t := range tokens {
		n.step(t.Type, tokens[i+1:])
		switch {
		case n.depth > maxDepth:
			r.errorf(inFile(t.Range), ruleNestedTooDeeply, "Blocks, brackets and chained operators may nest at most %d deep.", maxDepth)
		case n.levels[len(n.levels)-1].pieces > maxStringPieces:
			r.errorf(inFile(t.Range), ruleStringTooLong, "A string may have at most %d lines and interpolations. Put the text in a file of its own.", maxStringPieces)
		case t.Type == hclsyntax.TokenNumberLit && hugeNumber(string(t.Bytes)):
			r.errorf(inFile(t.Range), ruleNumberOutOfRange, hugeNumberDetail)
		default:
			continue
		}
		return false
	}
	return true
}

// isPlain spares most files the cost of being split into tokens twice. It takes
// no account of strings and comments, so it can be misled about depth, but only
// by a file that is too small to exhaust the stack.
func isPlain(src []byte) bool {
	if len(src) > 16<<10 {
		return false
	}
	isDigit := func(i int) bool { return i < len(src) && '0' <= src[i] && src[i] <= '9' }
	depth, lineStart := 0, 0
	for i, c := range src {
		switch c {
		case '(', '[', '{':
			depth++
		case ')', ']', '}':
			depth = max(0, depth-1)
		case '\n':
			lineStart = i
		case 'e', 'E':
			if i > 0 && (isDigit(i-1) || src[i-1] == '.') && isDigit(i+2) && isDigit(i+3) {
				return false
			}
		}
		if depth > maxDepth/4 || i-lineStart > maxDepth {
			return false
		}
	}
	return true
}

func countSymbols(src []byte) (n int) {
	for _, c := range src {
		word := c == ' ' || c == '_' || c >= 0x80 || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
		if !word {
			n++
		}
	}
	return n
}

// hugeNumber reports whether a text is a number that is out of range, or starts with so
// many digits that finding out would be slow. A word is neither, whatever its letters.
func hugeNumber(text string) bool {
	const digits = "0123456789"
	text = strings.TrimLeft(text, "+-")
	rest := strings.TrimLeft(text, digits+".")
	if len(text)-len(rest) > 300 {
		return true
	}
	if rest == text || rest == "" || strings.IndexAny(rest, "eEpP") != 0 {
		return false
	}
	exponent := strings.TrimLeft(rest[1:], "+-0")
	return strings.Trim(exponent, digits) == "" && (len(exponent) > 2 || len(text) > 300)
}

// nesting follows an upper bound on the depth of the syntax tree.
type nesting struct {
	levels []level
	depth  int
}

// level is an open bracket or string.
type level struct {
	closer hclsyntax.TokenType
	lines  bool // a line end separates items
	chain  int  // operators in the current item, each of which can add a level
	pieces int
}

func (n *nesting) step(t hclsyntax.TokenType, rest hclsyntax.Tokens) {
	top := &n.levels[len(n.levels)-1]
	if t == top.closer {
		n.depth -= 1 + top.chain
		n.levels = n.levels[:len(n.levels)-1]
		return
	}
	chain := func(by int) { top.chain, n.depth = top.chain+by, n.depth+by }
	open := func(l level) { n.levels, n.depth = append(n.levels, l), n.depth+1 }
	switch t {
	case hclsyntax.TokenOBrace:
		open(level{closer: hclsyntax.TokenCBrace, lines: keyword(rest) != "for"})
	case hclsyntax.TokenOBrack:
		chain(1)
		open(level{closer: hclsyntax.TokenCBrack})
	case hclsyntax.TokenOParen:
		open(level{closer: hclsyntax.TokenCParen})
	case hclsyntax.TokenOQuote:
		open(level{closer: hclsyntax.TokenCQuote})
	case hclsyntax.TokenOHeredoc:
		open(level{closer: hclsyntax.TokenCHeredoc})
	case hclsyntax.TokenTemplateControl:
		switch word := keyword(rest); {
		case word == "if" || word == "for":
			chain(1)
		case (word == "endif" || word == "endfor") && top.chain > 0:
			chain(-1)
		}
		open(level{closer: hclsyntax.TokenTemplateSeqEnd})
	case hclsyntax.TokenTemplateInterp:
		open(level{closer: hclsyntax.TokenTemplateSeqEnd})
	case hclsyntax.TokenStringLit, hclsyntax.TokenQuotedLit:
		top.pieces++
	case hclsyntax.TokenComma:
		chain(-top.chain)
	case hclsyntax.TokenNewline, hclsyntax.TokenEqual:
		// A line that ends in a comment has no newline token, but the next argument has its "=".
		if top.lines {
			chain(-top.chain)
		}
	case hclsyntax.TokenPlus, hclsyntax.TokenMinus, hclsyntax.TokenStar, hclsyntax.TokenSlash, hclsyntax.TokenPercent,
		hclsyntax.TokenBang, hclsyntax.TokenQuestion, hclsyntax.TokenAnd, hclsyntax.TokenOr, hclsyntax.TokenDot,
		hclsyntax.TokenEqualOp, hclsyntax.TokenNotEqual, hclsyntax.TokenLessThan, hclsyntax.TokenLessThanEq,
		hclsyntax.TokenGreaterThan, hclsyntax.TokenGreaterThanEq:
		chain(1)
	}
}

// keyword returns the identifier that the tokens start with, if they do.
func keyword(tokens hclsyntax.Tokens) string {
	for _, t := range tokens {
		if t.Type == hclsyntax.TokenIdent {
			return string(t.Bytes)
		}
		if t.Type != hclsyntax.TokenNewline && t.Type != hclsyntax.TokenComment {
			break
		}
	}
	return ""
}
