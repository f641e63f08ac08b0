package render

import (
	"errors"
	"testing"

	"github.com/shoenig/test/must"
	"go.yaml.in/yaml/v3"

	"github.com/reconcile/reconcile/engine/internal/inspect/outline/outlinetest"
)

// renderLast renders the last of a task's blocks.
func renderLast(t *testing.T, settings []string, blocks ...string) *Result {
	t.Helper()
	r := Renderer{Values: &Values{}}
	for _, s := range settings {
		must.NoError(t, r.Values.Set(s))
	}
	all := outlinetest.Task(t, blocks...).Blocks
	return r.Render(all[len(all)-1])
}

func TestWhatOnlyARunMakesHasAStandInUnlessItIsGiven(t *testing.T) {
	blocks := []string{"identity \"i\" {\nenv = true\nfile = true\n}", `certificate "c" {}`, `vault {}`, outlinetest.Template("a",
		`{{ identity "i" }} {{ env "NOMAD_TOKEN_i" }} {{ file "secrets/nomad_i.jwt" }} {{ (certificate "c").Key }} {{ file "secrets/c/ca.crt" }} {{ env "VAULT_TOKEN" }} {{ file "secrets/vault_token" }}`)}
	must.Eq(t, "<identity.i> <identity.i> <identity.i> <certificate.c Key> <certificate.c ca.crt> <vault> <vault vault_token>", string(renderLast(t, nil, blocks...).Text))
	given := []string{"identity:i=T", "certificate:c:Key=K", "file:secrets/c/ca.crt=C", "env:VAULT_TOKEN=V"}
	must.Eq(t, "T T T K C V <vault vault_token>", string(renderLast(t, given, blocks...).Text))
}

func TestTemplatesFeedOneAnother(t *testing.T) {
	blocks := []string{outlinetest.Template("env", `A={{ key "k" }}`, "env = true"), outlinetest.Template("b", `{{ env "A" }} {{ file "env" }}`)}
	must.Eq(t, "1 A=1", string(renderLast(t, []string{"key:k=1"}, blocks...).Text))
	must.StrContains(t, renderLast(t, nil, blocks...).Failure.Detail, "template.env, which could not be rendered")
	must.StrContains(t, renderLast(t, nil, blocks[0]).Failure.Detail, "--set 'key:k=VALUE'")
}

var badValues = map[string]string{
	"keys: {a: canary}":                  "line 1: field keys not found; values are given for env, file",
	"service:\n  s:\n  - {host: canary}": "line 3: field host not found",
	"service:\n  s:\n  - {port: canary}": "line 3: cannot unmarshal !!str into int",
	"key: canary":                        "line 1: cannot unmarshal !!str into map[string]string",
	"canary":                             "line 1: cannot unmarshal !!str",
	"secret:\n  p:\n    a: 1\n    a: 2":  `line 4: mapping key "a" already defined at line 3`,
	"key: {a: &x canary}\nenv: *x":       "do not have the form",
}

func TestErrorInValuesNamesItsLineAndQuotesNoValue(t *testing.T) {
	for text, want := range badValues {
		err := new(Values).decode([]byte(text))
		must.ErrorContains(t, err, want)
		must.StrNotContains(t, err.Error(), "canary")
	}
}

func FuzzValues(f *testing.F) {
	for text := range badValues {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		_, quoting := errors.AsType[*yaml.TypeError](new(Values).decode(text))
		must.False(t, quoting)
	})
}
