package api

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestPrintableSpellsOutWhatCouldSteerATerminal(t *testing.T) {
	for text, want := range map[string]string{
		"é\t日本":              "é\t日本",
		"a\x1b[2J\r\n":       `a\x1b[2J\r\n`,
		"\u009b\u202e\u2028": `\u009b\u202e\u2028`,
		"\x9b":               "\ufffd",
	} {
		must.Eq(t, want, Printable(text))
	}
}

func TestOwnerIsTheTaskAboveAResource(t *testing.T) {
	for address, want := range map[string][2]string{
		"j/g.0/t/template.local/a": {"j/g.0/t", "template.local/a"},
		"j/g.0/t":                  {"j/g.0/t", "j/g.0/t"},
		"consul.key.a/b/c":         {"", "consul.key.a/b/c"},
	} {
		task, name := Resource{Address: address}.Owner()
		must.Eq(t, want, [2]string{task, name})
	}
}
