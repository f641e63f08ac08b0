// Package fields writes down the settings of a resource for a plan to compare, and
// decides which of them are safe to show.
package fields

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/reconcile/reconcile/jobspec"
)

// maxShown is the longest text that is shown. What is longer is a script or a key.
const maxShown = 200

// secretive matches a name, or a text, that suggests a credential.
var secretive = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)pass|pwd|secret|token|key|auth|cred|bearer|private|\benv|://[^/]*@`)
})

// Hidden is shown in place of a value that may be secret.
const Hidden = "(hidden)"

// Field is one setting. What is unset has none.
type Field struct {
	Shown string `json:"shown"`

	// Digest is what is compared. It is kept only in sealed records.
	Digest string `json:"digest"`
}

// Set is the settings of one resource, by name.
type Set map[string]Field

// Sheet gathers the fields of one resource. Most methods leave out a zero value.
// Stores hold the names and digests, so a field keeps its name and its method.
type Sheet struct {
	Set
	literals  Literals
	sensitive *jobspec.Sensitive
}

// NewSheet returns an empty sheet for a resource of the job that has these literals and sensitive values.
func NewSheet(literals Literals, sensitive *jobspec.Sensitive) Sheet {
	return Sheet{Set{}, literals, sensitive}
}

// Hide records a value that is never shown.
func (s Sheet) Hide(name, value string) {
	sum := sha256.Sum256([]byte(value))
	s.Set[name] = Field{Shown: Hidden, Digest: hex.EncodeToString(sum[:16])}
}

// reveal records a value, and shows it if it may be. The digest is there either
// way, so that moving a value into a variable is no change.
func (s Sheet) reveal(name, value, shown string, may bool) {
	if s.Hide(name, value); may && !s.sensitive.In(value) {
		s.Set[name] = Field{Shown: shown, Digest: s.Set[name].Digest}
	}
}

// Plain records a value that is one of a few choices, or the name of a block.
func (s Sheet) Plain(name, value string) {
	if value != "" {
		s.reveal(name, value, value, !s.sensitive.InSettings())
	}
}

// Flag records a setting that is on.
func (s Sheet) Flag(name string, value bool) {
	if value {
		s.Plain(name, "true")
	}
}

// Number records a count or a size.
func (s Sheet) Number(name string, value int) {
	if value != 0 {
		s.Plain(name, strconv.Itoa(value))
	}
}

// Duration records a length of time, in its largest whole unit.
func (s Sheet) Duration(name string, d time.Duration) {
	const day = 24 * time.Hour
	switch text := d.String(); {
	case d == 0:
	case d > day && d%day == 0:
		s.Plain(name, fmt.Sprintf("%dd", d/day))
	case d%time.Hour == 0:
		s.Plain(name, strings.TrimSuffix(text, "0m0s"))
	case d%time.Minute == 0:
		s.Plain(name, strings.TrimSuffix(text, "0s"))
	default:
		s.Plain(name, text)
	}
}

// Text records free text that is no credential by its nature, such as a host name.
func (s Sheet) Text(name, value string) {
	if value != "" {
		s.reveal(name, value, strconv.Quote(value), s.literals[value] && len(value) <= maxShown)
	}
}

// Texts records a list of what [Sheet.Text] takes.
func (s Sheet) Texts(name string, values []string) {
	for i, value := range values {
		s.Text(fmt.Sprintf("%s[%d]", name, i), value)
	}
}

// Opaque records text whose meaning only another program knows. Context is the words
// that lead up to it.
func (s Sheet) Opaque(name, value, context string) {
	suspect := secretive().MatchString(context) || secretive().MatchString(strings.ReplaceAll(value, "NOMAD_SECRETS_DIR", ""))
	s.reveal(name, value, strconv.Quote(value), (value == "" || s.literals[value]) && len(value) <= maxShown && !suspect)
}

// Arguments records a command line, in which a flag may announce a credential.
func (s Sheet) Arguments(name string, args []string) {
	previous := ""
	for i, arg := range args {
		s.Opaque(fmt.Sprintf("%s[%d]", name, i), arg, previous)
		previous = arg
	}
}

// Tree records decoded JSON, leaf by leaf.
func (s Sheet) Tree(name string, value any, context string) {
	switch v := value.(type) {
	case map[string]any:
		for key, item := range v {
			s.Tree(name+"."+key, item, context+" "+key)
		}
	case []any:
		previous := ""
		for i, item := range v {
			s.Tree(fmt.Sprintf("%s[%d]", name, i), item, context+" "+previous)
			previous, _ = item.(string)
		}
	case string:
		s.Opaque(name, v, context)
	case json.Number:
		s.reveal(name, v.String(), v.String(), s.literals[v.String()] && !secretive().MatchString(context))
	case bool:
		s.Plain(name, strconv.FormatBool(v))
	}
}

// Command records a program to run, under names that start with at.
func (s Sheet) Command(at string, c jobspec.Command) {
	s.Text(at+"command", c.Command)
	s.Arguments(at+"args", c.Args)
	s.Duration(at+"timeout", c.Timeout)
}

// ChangeMode records what a task gets when the resource changes.
func (s Sheet) ChangeMode(c jobspec.ChangeMode) {
	s.Plain("change_mode", string(c.Mode))
	s.Plain("change_signal", c.Signal)
	s.Command("change_script.", c.Script)
	s.Flag("change_script.fail_on_error", c.FailOnError)
	s.Duration("splay", c.Splay)
}
