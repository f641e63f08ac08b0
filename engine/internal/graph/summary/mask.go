package summary

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/reconcile/reconcile/jobspec"
)

// maxShown is the longest text that is shown. What is longer is a script or a key.
const maxShown = 200

// secretive matches a name, or a text, that suggests a credential.
var secretive = regexp.MustCompile(`(?i)pass|pwd|secret|token|key|auth|cred|bearer|private|\benv|://[^/]*@`)

// literals is the strings and numbers that are written out in a job's block, as they
// are written. Any other value came from a variable, a file or a function.
type literals map[string]bool

// literalsOf returns the literals of each top-level block of a file, by the byte at which it starts.
func literalsOf(src []byte) map[int]literals {
	tokens, _ := hclsyntax.LexConfig(src, "", hcl.InitialPos) // it has been parsed already
	blocks := map[int]literals{}
	var current literals
	var quotes []int
	depth := 0
	for _, t := range tokens {
		switch t.Type {
		case hclsyntax.TokenIdent:
			if depth == 0 {
				current = literals{}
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

// sheet gathers the fields of one resource. Each method leaves out a zero value.
type sheet struct {
	Fields
	literals  literals
	sensitive *jobspec.Sensitive
}

// hide records a value that is never shown.
func (s sheet) hide(name, value string) {
	sum := sha256.Sum256([]byte(value))
	s.Fields[name] = Field{Shown: Hidden, Digest: hex.EncodeToString(sum[:16])}
}

// reveal records a value, and shows it if it may be. The digest is there either
// way, so that moving a value into a variable is no change.
func (s sheet) reveal(name, value, shown string, may bool) {
	if s.hide(name, value); may && !s.sensitive.In(value) {
		s.Fields[name] = Field{Shown: shown, Digest: s.Fields[name].Digest}
	}
}

// plain records a value that is one of a few choices, or the name of a block.
func (s sheet) plain(name, value string) {
	if value != "" {
		s.reveal(name, value, value, !s.sensitive.InSettings())
	}
}

func (s sheet) flag(name string, value bool) {
	if value {
		s.plain(name, "true")
	}
}

func (s sheet) number(name string, value int) {
	if value != 0 {
		s.plain(name, strconv.Itoa(value))
	}
}

func (s sheet) duration(name string, d time.Duration) {
	const day = 24 * time.Hour
	switch text := d.String(); {
	case d == 0:
	case d > day && d%day == 0:
		s.plain(name, fmt.Sprintf("%dd", d/day))
	case d%time.Hour == 0:
		s.plain(name, strings.TrimSuffix(text, "0m0s"))
	case d%time.Minute == 0:
		s.plain(name, strings.TrimSuffix(text, "0s"))
	default:
		s.plain(name, text)
	}
}

// text records free text that is no credential by its nature, such as a host name.
func (s sheet) text(name, value string) {
	if value != "" {
		s.reveal(name, value, strconv.Quote(value), s.literals[value] && len(value) <= maxShown)
	}
}

func (s sheet) texts(name string, values []string) {
	for i, value := range values {
		s.text(fmt.Sprintf("%s[%d]", name, i), value)
	}
}

// opaque records text whose meaning only another program knows. Context is the words
// that lead up to it.
func (s sheet) opaque(name, value, context string) {
	suspect := secretive.MatchString(context) || secretive.MatchString(strings.ReplaceAll(value, "NOMAD_SECRETS_DIR", ""))
	s.reveal(name, value, strconv.Quote(value), (value == "" || s.literals[value]) && len(value) <= maxShown && !suspect)
}

// arguments records a command line, in which a flag may announce a credential.
func (s sheet) arguments(name string, args []string) {
	previous := ""
	for i, arg := range args {
		s.opaque(fmt.Sprintf("%s[%d]", name, i), arg, previous)
		previous = arg
	}
}

// tree records decoded JSON, leaf by leaf.
func (s sheet) tree(name string, value any, context string) {
	switch v := value.(type) {
	case map[string]any:
		for key, item := range v {
			s.tree(name+"."+key, item, context+" "+key)
		}
	case []any:
		previous := ""
		for i, item := range v {
			s.tree(fmt.Sprintf("%s[%d]", name, i), item, context+" "+previous)
			previous, _ = item.(string)
		}
	case string:
		s.opaque(name, v, context)
	case json.Number:
		s.reveal(name, v.String(), v.String(), s.literals[v.String()] && !secretive.MatchString(context))
	case bool:
		s.plain(name, strconv.FormatBool(v))
	}
}
