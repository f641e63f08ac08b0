package validate

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/inspect/outline"
	"github.com/reconcile/reconcile/engine/internal/inspect/outline/outlinetest"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
)

func withDriver(can driver.Capabilities) *Drivers {
	return &Drivers{Found: map[string]Driver{"d": {Info: driver.Info{Capabilities: can}, Schema: jobspec.Schema{Type: objectType(nil)}}}}
}

func rulesOf(diags jobspec.Diagnostics) string {
	var ids []string
	for _, d := range diags {
		ids = append(ids, d.Rule.ID)
	}
	return strings.Join(ids, " ")
}

func TestRulesBetweenBlocks(t *testing.T) {
	const exposed = "secret-rendered-outside-secrets"
	template := outlinetest.Template
	open := func(text string) string { return template("local/a", text, `perms = "644"`) }
	for _, c := range []struct{ block, want string }{
		{template("a", `{{ certificate "c" }}{{ identity "i" }}{{ nomadService "s" }}`), ""},
		{template("a", `{{ certificate "d" }}{{ identity "j" }}`), "unknown-certificate unknown-identity"},
		{template("a", `{{ certificate (env "A") }}`), ""},
		{template("local/names", `{{ file "secrets/c/ca.crt" }}`), "dependency-cycle"},
		{open(`{{ file "secrets/c/tls.crt" }}{{ file "secrets/c/ca.crt" }}{{ file "secrets/c/truststore.p12" }}{{ file "secrets/roots" }}`), ""},
		{open(`{{ file "secrets/c/tls.key" }}`), exposed},
		{open(`{{ file "${NOMAD_SECRETS_DIR}/c/keystore.p12" }}`), exposed},
		{open(`{{ env "NOMAD_TOKEN_i" }}`), exposed},
		{open(`{{ nomadVar "a" }}`), exposed},
		{open(`{{ key "a" }}{{ (certificate "c").Cert }}`), ""},
		{template("local/a", `{{ file "secrets/c/tls.key" }}`), ""},
		{"ca_bundle \"b\" {\nsigners = [\"default\"]\nchange_mode = \"signal\"\nchange_signal = \"SIGHUP\"\n}", "driver-cannot-do-this"},
	} {
		task := outlinetest.Task(t, c.block, `identity "i" { env = true }`,
			"certificate \"c\" {\nnames_file = \"local/names\"\npkcs12 { password = \"x\" }\n}",
			"ca_bundle \"roots\" {\nsigners = [\"default\"]\ndestination = \"secrets/roots\"\n}")
		must.Eq(t, c.want, rulesOf(Jobs([]*outline.Group{task.Group}, withDriver(driver.Capabilities{}), nil)), must.Sprint(c.block))
	}
}

func TestJobsMayUseEveryDynamicPortAndNoMore(t *testing.T) {
	g := outlinetest.Group(t, "network {\nport \"a\" {}\nport \"fixed\" { static = 80 }\n}\ntask \"t\" { driver = \"d\" }")
	g.Tasks, g.Spec.Count = nil, graph.PortCount
	must.Eq(t, "", rulesOf(Instances([]*outline.Group{g}, &Drivers{})))
	g.Spec.Count++
	must.Eq(t, "too-many-ports", rulesOf(Instances([]*outline.Group{g, g}, &Drivers{})))
}
