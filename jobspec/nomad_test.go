package jobspec

import (
	"os"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func TestNoSettingIsIgnoredInSilence(t *testing.T) {
	const want = "warning: Setting has no effect"
	runChecks(t, []check{
		{"path of a tcp check", inCheck(`type = "tcp"`, `path = "/x" # here`), want},
		{"protocol of a tcp check", inCheck(`type = "tcp"`, `protocol = "https" # here`), want},
		{"header of a tcp check", inCheck(`type = "tcp"`, `header { A = ["b"] } # here`), want},
		{"command of an http check", inCheck(`type = "http"`, `command = "x" # here`), want},
		{"TLS of a plain check", inCheck(`type = "http"`, `tls_skip_verify = true # here`), want},
		{"TLS of a plain grpc check", inCheck(`type = "grpc"`, `tls_skip_verify = true # here`), want},
		{"service of a tcp check", inCheck(`type = "tcp"`, `grpc_service = "a" # here`), want},
		{"port of a script", inCheck(`type = "script"`, `command = "x"`, `port = 1 # here`), want},
		{"check_restart alone", inTask(block("service", `check_restart { limit = 1 } # here`)), want},
		{"change_mode of an unseen token", inTask(`identity { change_mode = "restart" } # here`), want},
		{"splay alone", inCertificate(`splay = "1s" # here`), want},
		{"logs", inTask(block("logs", "disabled = true", "enabled = true # here")), want},
	})
}

func TestManualListsEverySettingThatIsNotActedOn(t *testing.T) {
	page, err := os.ReadFile("../docs/nomad.md")
	must.NoError(t, err)
	sections := map[mark]string{}
	for m, title := range map[mark]string{markNoted: "## Checked, with no effect", markRefused: "## Refused"} {
		_, rest, _ := strings.Cut(string(page), title)
		sections[m], _, _ = strings.Cut(rest, "\n## ")
	}
	var missing []string
	var visit func(*compiledSchema)
	visit = func(k *compiledSchema) {
		marks := map[string]mark{}
		for name, a := range k.args {
			marks[name] = a.mark
		}
		for name, c := range k.blocks {
			if marks[name] = c.mark; c.mark == 0 {
				visit(c.schema)
			}
		}
		for name, m := range marks {
			if section, marked := sections[m]; marked && !strings.Contains(section, "`"+name+"`") {
				missing = append(missing, name)
			}
		}
	}
	visit(grammar()[jobSchema])
	must.SliceEmpty(t, missing)
}

func TestWhatOnlyNomadCanDoBlocksRun(t *testing.T) {
	runChecks(t, []check{
		{"connect", inGroup(app + block("service", `port = "connect-proxy"`, "connect { # here", "sidecar_service {}", "}")), "refusal: Not supported: service.connect"},
		{"volume", inGroup(app + `volume "v" { type = "csi" } # here`), "refusal: Not supported: CSI volumes"},
		{"unknown network mode", inGroup(app + block("network", `mode = "overlay" # here`)), "refusal: network mode overlay"},
		{
			"port and task of a sidecar",
			inGroup(app + block("service", "connect {} # here") + block("service", `port = "connect-proxy-a"`, `task = "connect-proxy-a"`)),
			"refusal: Not supported: service.connect",
		},
		{"the same with no sidecar", inGroup(app + block("service", `port = "connect-proxy-a" # here`)), "error: Unknown port"},
		{"placeholder for a namespace", inJob(app + `namespace = "${namespace}" # here`), "refusal: namespace must be known when the job is read"},
		{"placeholder in a network mode", inGroup(app + block("network", `mode = "cni/${name}" # here`)), "refusal: mode must be known"},
		{"unquoted network mode", inGroup(app + block("network", `mode = host # here`)), "error: put it in quotes"},
		{"manual health", inJob(app + block("update", `health_check = "manual" # here`)), `refusal: health_check = "manual"`},
		{"argument", inGroup(app + `max_run_duration = "1h" # here`), "refusal: max_run_duration"},
	})
}

func TestPlacementGetsOneNote(t *testing.T) {
	src := inJob(`datacenters = ["a"] # here` + "\n" + block("constraint", "attribute = attr.kernel.name", "value = 1") +
		taskBlock("a", block("resources", "disk = 1")) + taskBlock("b", block("resources", "disk = 1")))
	_, diags := loadText(src, Options{})
	must.Len(t, 1, diags)
	must.Eq(t, SeverityNote, diags[0].Severity)
	must.StrHasSuffix(t, ": constraint, datacenters, resources.disk.", diags[0].Detail)
	must.Eq(t, markedLine(t, src), diags[0].Range.Start.Line)
}
