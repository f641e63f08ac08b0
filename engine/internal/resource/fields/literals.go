package fields

import (
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// Literals is the strings and numbers that are written out in a job's block, as they
// are written. Any other value came from a variable, a file or a function.
type Literals map[string]bool

// LiteralsOf returns the literals of each top-level block of a file, by the byte at which it starts.
func LiteralsOf(src []byte) map[int]Literals {
	tokens, _ := hclsyntax.LexConfig(src, "", hcl.InitialPos) // it has been parsed already
	blocks := map[int]Literals{}
	var current Literals
	var quotes []int
	depth := 0
	for _, t := range tokens {
		switch t.Type {
		case hclsyntax.TokenIdent:
			if depth == 0 {
				current = Literals{}
				blocks[t.Range.Start.Byte] = current
			}
		case hclsyntax.TokenOBrace:
			depth++
		case hclsyntax.TokenCBrace:
			depth--
		case hclsyntax.TokenOQuote:
			quotes = append(quotes, t.Range.End.Byte)
		case hclsyntax.TokenCQuote:
			if last := len(quotes) - 1; last >= 0 && current != nil {
				text := string(src[quotes[last]:t.Range.Start.Byte])
				if unquoted, err := strconv.Unquote(`"` + text + `"`); err == nil {
					text = unquoted
				}
				current[strings.ReplaceAll(text, "$${", "${")], quotes = true, quotes[:last]
			}
		case hclsyntax.TokenNumberLit:
			if current != nil {
				current[string(t.Bytes)] = true
			}
		default:
		}
	}
	return blocks
}
