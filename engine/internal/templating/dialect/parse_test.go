package dialect

import (
	"os"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

func TestAllUnknownFunctionsAreReportedInOnePass(t *testing.T) {
	tmpl, errs := Parse("{{ secert \"a\" }}\né {{ define \"t\" }}{{ 1 | default 2 }}{{ end }}\n{{ print zzzzzz }}{{ plugin \"x\" }}", "", "")
	must.Nil(t, tmpl)
	must.Len(t, 4, errs)
	must.StrHasPrefix(t, `line 1, column 4: Unknown function "secert". Did you mean "secret"?`, errs[0].Error())
	must.StrHasPrefix(t, `line 2, column 26: Unknown function "default". Did you mean "sprig_default"?`, errs[1].Error())
	must.StrHasPrefix(t, `line 3, column 10: Unknown function "zzzzzz". If this text`, errs[2].Error())
	must.StrContains(t, errs[2].Detail, `{{ "{{" }}`)
	must.False(t, errs[2].Unsupported)
	must.True(t, errs[3].Unsupported)
}

func TestATemplateWithUnsupportedFunctionsCanBeScannedButNotRendered(t *testing.T) {
	for _, name := range []string{"writeToFile", "peerings", "sprig_getHostByName"} {
		tmpl, errs := Parse(`{{ `+name+` }}{{ key "a" }}`, "", "")
		must.Len(t, 1, errs)
		must.True(t, errs[0].Unsupported)
		must.Len(t, 1, tmpl.References())
		_, err := tmpl.Render(Input{})
		must.ErrorContains(t, err, "not supported")
	}
}

func TestWhatOnlyNomadCanRenderIsUnsupportedAndNoMistake(t *testing.T) {
	for _, call := range []string{`key "a?ns=b"`, `service "a?peer=b"`, `services "?partition=b"`} {
		tmpl, errs := Parse("{{ "+call+" }}", "", "")
		must.Len(t, 1, errs)
		must.True(t, errs[0].Unsupported, must.Sprint(call))
		must.NotNil(t, tmpl)
	}
	_, errs := Parse(`{{ service "a" "passing" "warning" }}`, "", "")
	must.SliceEmpty(t, errs)
}

func TestAnEmptyPathIsAMistakeOnlyIfItIsSureToBeRead(t *testing.T) {
	tmpl, errs := Parse(`{{ if "" }}{{ with secret "" }}{{ end }}{{ service "" }}{{ end }}a`, "", "")
	must.SliceEmpty(t, errs)
	out, err := tmpl.Render(Input{})
	must.NoError(t, err)
	must.Eq(t, "a", string(out.Text))

	_, errs = Parse(`{{ if 1 }}{{ end }}{{ with secret "" }}{{ end }}`, "", "")
	must.Len(t, 1, errs)
	must.StrContains(t, errs[0].Summary, "the path is empty")
}

func TestMistakesAreFoundWithoutRendering(t *testing.T) {
	for text, want := range map[string]string{
		"a\n  {{ $labels.instance }}":                                    `line 2, column 3: Invalid template syntax: undefined variable "$labels". If this text`,
		"a\n{{ env \"A\"\n\n":                                            "line 2, column 1: Invalid template syntax: unclosed action",
		"{{ if 1 }}\na\n":                                                "line 2, column 1: Invalid template syntax: an if, with",
		`{{ "a" | key "b" }}`:                                            "key takes 1 argument, not 2",
		`{{ replaceAll "a" "b" }}`:                                       "replaceAll takes 3 arguments, not 2",
		`{{ template "x" }}`:                                             `Template "x" is not defined`,
		`{{ executeTemplate "x" }}`:                                      `Template "x" is not defined`,
		`{{ secret "a" "b" }}`:                                           "argument 2 is not of the form KEY=VALUE",
		`{{ service "a|healthy" }}`:                                      "a filter must be",
		strings.Repeat("a", maxText+1):                                   "larger than 4 MiB",
		strings.Repeat("{{if 1}}", maxActions+1):                         "more than 20000 actions",
		"{{" + strings.Repeat("(", 1<<20) + "1}}":                        "Invalid template syntax",
		strings.Repeat("{{if 1}}", 600) + strings.Repeat("{{end}}", 600): "nested too deeply",
	} {
		tmpl, errs := Parse(text, "", "")
		must.Nil(t, tmpl, must.Sprint(want))
		must.StrContains(t, errs[0].Error(), want)
	}
}

func TestOtherDelimitersLeaveBracesAlone(t *testing.T) {
	tmpl, errs := Parse(`{{ a }} [[ add 1 2 ]]`, "[[", "]]")
	must.SliceEmpty(t, errs)
	out, err := tmpl.Render(Input{})
	must.NoError(t, err)
	must.Eq(t, "{{ a }} 3", string(out.Text))
}

func TestReferencesListEveryReadInOrder(t *testing.T) {
	refs := mustParse(t, `{{ if false }}{{ "a@dc" | key }}{{ end }}
{{ secret "/pki/x" "b=2" "a=1=1" }}
{{ secret "w" (env "A") }}
{{ keyOrDefault "k" (file (env "A")) }}
{{ service "v1.2.web@dc~_agent|any" }}
{{ nomadService 1 (env "A") "t.api" }}
{{ len services }}`).References()
	must.Eq(t, []Reference{
		{Query: query.Query{Kind: query.ConsulKey, Path: "a", Datacenter: "dc"}, Line: 1, Column: 27},
		{Query: query.Query{Kind: query.VaultWrite, Path: "pki/x", Args: `{"a":"1=1","b":"2"}`}, Line: 2, Column: 4},
		{Query: query.Query{Kind: query.VaultWrite}, Line: 3, Column: 4, Dynamic: true},
		{Query: query.Query{Kind: query.ConsulKey, Path: "k"}, Line: 4, Column: 4},
		{Query: query.Query{Kind: query.File}, Line: 4, Column: 22, Dynamic: true},
		{Query: query.Query{Kind: query.ConsulService, Path: "web", Tag: "v1.2", Datacenter: "dc", Near: "_agent"}, Line: 5, Column: 4},
		{Query: query.Query{Kind: query.Service, Path: "api", Tag: "t"}, Line: 6, Column: 4},
		{Query: query.Query{Kind: query.ConsulServices}, Line: 7, Column: 8},
	}, refs)
}

func TestEveryFunctionIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/templates.md")
	must.NoError(t, err)
	for name := range coreTable() {
		must.True(t, strings.Contains(string(page), "`"+name+"`") || strings.Contains(string(page), "`"+name+" "), must.Sprint(name))
	}
}
