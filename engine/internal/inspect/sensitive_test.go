package inspect_test

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine"
	"github.com/reconcile/reconcile/engine/api"
)

const sensitiveVariable = "variable \"pw\" {\nsensitive = true\n}\n"

// saidOffline returns all that validate, graph, render and plan say of some files.
func saidOffline(t *testing.T, in engine.Input) string {
	t.Helper()
	var said strings.Builder
	report := engine.Validate(t.Context(), in)
	must.NoError(t, engine.WriteReport(&said, report, engine.Text))
	must.NoError(t, engine.WriteReport(&said, report, engine.JSON))
	g, _, _ := engine.LoadGraph(t.Context(), in)
	renderings, rendered, _ := engine.Render(t.Context(), in, api.RenderQuery{})
	must.NoError(t, engine.WriteReport(&said, rendered, engine.Text))
	p, err := engine.MakePlan(t.Context(), engine.Config{Input: in, Location: engine.Location{DataDir: t.TempDir()}}, 0)
	if err != nil {
		said.WriteString(err.Error())
	}
	must.NoError(t, json.NewEncoder(&said).Encode([]any{g, renderings, p}))
	return said.String()
}

func TestSensitiveValuesAreInNothingThatIsSaid(t *testing.T) {
	const leftOut, inName = "details are left out", "Sensitive value in a name"
	raw := func(config string) string {
		return groupWith("task \"t\" {\ndriver = \"raw_exec\"\nconfig {\n" + config + "\n}\n}")
	}
	for name, c := range map[string]struct{ job, value, want string }{
		"template text":          {jobWith(templateOf("a", "pw=${var.pw}!")), "canary", "pw=(sensitive)!"},
		"computed":               {"locals { loud = upper(var.pw) }\n" + jobWith(templateOf("a", "x${strrev(strrev(local.loud))}")), "canary", "x(sensitive)"},
		"through env":            {jobWith("env { A = var.pw }\n" + templateOf("a", `{{ env "A" | toUpper }}`)), "canary", "(SENSITIVE)"},
		"through meta and env":   {groupWith("meta { m = var.pw }\n" + taskWith("t", "env { A = upper(NOMAD_META_m) }\n"+templateOf("a", "${NOMAD_ALLOC_INDEX}:${A}"))), "canary", "0:(sensitive)"},
		"the whole namespace":    {jobWith(templateOf("a", "x${jsonencode(var)}")), "canary", "x(sensitive)"},
		"a condition":            {jobWith(templateOf("a", `x%{ if var.pw != "" }{{ keyOrDefault "canary" "" }}%{ endif }`)), "y", "x(sensitive)"},
		"an iterator":            {jobWith("dynamic \"template\" {\nfor_each = { k = var.pw }\ncontent {\ndestination = template.key\ndata = \"x${template.value}\"\n}\n}"), "canary", `template.k","text":"x(sensitive)`},
		"unknown function":       {jobWith(templateOf("a", "${var.pw}")), "{{ canary }}", "would be read as template text"},
		"syntax":                 {jobWith(templateOf("a", "${upper(var.pw)}")), `{{ 1canary`, "would be read as template text"},
		"inside an action":       {jobWith(templateOf("a", "{{ ${var.pw} }}")), "canary", "Invalid template syntax"},
		"a mistake beside it":    {jobWith(templateOf("a", "${var.pw}{{ toUper 1 }}")), "canary", `Did you mean "toUpper"?`},
		"a function's error":     {jobWith("env { A = tonumber(upper(var.pw)) }"), "canary", leftOut},
		"a missing file":         {jobWith("env { A = file(var.pw) }"), "canary", leftOut},
		"a duration":             {jobWith("kill_timeout = upper(var.pw)"), `can"ary`, leftOut},
		"a choice":               {jobWith("restart { mode = var.pw }"), "canary", leftOut},
		"an address":             {jobWith("certificate \"c\" { ip_addresses = [\"::1\", upper(var.pw)] }"), "canary", leftOut},
		"only for an instance":   {jobWith("env { A = var.pw }\ncertificate \"c\" { ip_addresses = [upper(A)] }"), "canary", leftOut},
		"a summary":              {groupWith("network { mode = var.pw }\n" + taskWith("t", "")), "canary", "error: Not supported\n"},
		"a driver's option":      {raw("command = \"x\"\nargs = var.pw"), "canary", "a list is required"},
		"an option's name":       {groupWith("task \"t\" {\ndriver = \"raw_exec\"\nconfig = jsondecode(var.pw)\n}"), `{"canary": 1}`, "Unknown driver option"},
		"a validation's message": {"variable \"b\" {\ndefault = 1\nvalidation {\ncondition = false\nerror_message = \"not ${upper(var.pw)}\"\n}\n}\n" + jobWith(""), "canary", "not (sensitive)"},
		"a destination":          {jobWith(templateOf("local/${sha1(var.pw)}${var.pw}", "x")), "canary", inName},
		"a destination by env":   {jobWith("env { A = var.pw }\n" + templateOf("local/${A}", "x")), "canary", inName},
		"a job's id":             {"job \"j\" {\nid = var.pw\n" + taskWith("t", "") + "}", "canary", inName},
		"a label":                {jobWith("dynamic \"identity\" {\nfor_each = toset([var.pw])\nlabels = [identity.key]\ncontent {}\n}"), "canary", inName},
		"a service":              {jobWith("service { name = var.pw }"), "canary", inName},
		"a source's path":        {jobWith(templateOf("a", `{{ key "a/${upper(var.pw)}" }}`)), "canary", inName},
		"a computed source":      {jobWith("env { A = var.pw }\n" + templateOf("a", `{{ keyOrDefault (env "A") "" }}`)), "canary", `"unknown":["consul.key.hidden-`},
		"a write's argument":     {jobWith(templateOf("secrets/a", `{{ secret "a/b" "p=${var.pw}" }}`)), "canary", "vault.write a/b"},
	} {
		t.Run(name, func(t *testing.T) {
			in := offlineInput(t, map[string]string{"job.hcl": sensitiveVariable + c.job})
			in.Options.Vars = []string{"pw=" + c.value}
			said := saidOffline(t, in)
			must.StrContains(t, said, c.want)
			if name != "a condition" { // there it is what the job file says
				must.StrNotContains(t, strings.ReplaceAll(strings.ToLower(said), `\`, ""), strings.Trim(strings.ToLower(c.value), `{} 1":`))
			} else {
				must.StrContains(t, said, "consul.key (computed)")
			}
		})
	}
}

func TestSensitiveValuesAreInNoSourceLine(t *testing.T) {
	for name, files := range map[string]map[string]string{
		"a default of the wrong type":     {"job.hcl": "variable \"pw\" {\ntype = number\nsensitive = true\ndefault = \"CANARY\"\n}\n" + jobWith("")},
		"a default that does not parse":   {"job.hcl": "variable \"pw\" {\ndefault = \"CANARY\" x\nsensitive = true\n}\n" + jobWith("")},
		"a default that is template text": {"job.hcl": "variable \"pw\" {\nsensitive = true\ndefault = \"{{ CANARY }}\"\n}\n" + jobWith(templateOf("a", "${var.pw}"))},
		"a default from a file":           {"job.hcl": "variable \"pw\" {\nsensitive = true\ndefault = file(\"pw\")\n}\n" + jobWith("template {\ndestination = \"a\"\ndata = var.pw\n}"), "pw": "{{ CANARY }}"},
		"no quotes":                       {"job.hcl": sensitiveVariable + jobWith(""), "v": "pw = CANARY"},
		"no quotes, and brackets":         {"job.hcl": sensitiveVariable + jobWith(""), "v": "pw = CANARY(1)"},
		"no quotes in JSON":               {"job.hcl": sensitiveVariable + jobWith(""), "v": `{"pw": CANARY}`},
	} {
		t.Run(name, func(t *testing.T) {
			in := offlineInput(t, files)
			if files["v"] != "" {
				in.Options.VarFiles = []string{filepath.Join(filepath.Dir(in.Paths[0]), "v")}
			}
			said := saidOffline(t, in)
			must.StrContains(t, said, ": error: ")
			must.StrNotContains(t, said, "CANARY")
		})
	}
}

func TestWhatStandsBesideASensitiveValueIsNotSensitive(t *testing.T) {
	job := "variable \"all\" {\nsensitive = true\ndefault = { db = \"one\" }\n}\nlocals { app = { name = \"shop\", keys = var.all } }\n" +
		jobWith("dynamic \"template\" {\nfor_each = local.app.keys\ncontent {\ndestination = \"secrets/${local.app.name}-${template.key}\"\ndata = \"${length(keys(var.all))} ${template.value}\"\n}\n}")
	for show, want := range map[bool]string{false: "1 (sensitive)", true: "1 one"} {
		renderings, report, err := engine.Render(t.Context(), offlineInput(t, map[string]string{"job.hcl": job}), api.RenderQuery{ShowSensitive: show})
		must.NoError(t, err)
		must.Eq(t, []api.Rendering{{Address: "j/g.0/t/template.secrets/shop-db", Text: want}}, renderings)
		must.Eq(t, !show, strings.Contains(report.Diagnostics.Error(), "--show-sensitive"))
	}
}
