package jobspec

import (
	"os"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

// mustSee checks a variable's value in ${...}, in a template's env and in the environment.
func mustSee(t *testing.T, siblings, body, name, want string) {
	t.Helper()
	set, diags := loadText(inGroup(taskBlock("app", body+block("env", `V = "${`+name+`}"`))+siblings), Options{})
	must.SliceEmpty(t, withoutNotes(diags))
	task := mustResolve(t, set.Jobs[0].Groups[0].Tasks[0], testInstance)
	must.Eq(t, []string{want, want}, []string{task.Env["V"], task.Variables()[name]}, must.Sprint(name))
	must.Eq(t, want, task.Environ()[dottedName(name)], must.Sprint(name))
	must.Eq(t, want, task.Environ()[variableName(name)], must.Sprint(name))
	must.Eq(t, "", task.Unset(name))
}

func TestResourcesHaveNomadsDefaults(t *testing.T) {
	mustSee(t, "", "", "NOMAD_MEMORY_LIMIT", "300")
	mustSee(t, "", block("resources", "memory = 64"), "NOMAD_MEMORY_LIMIT", "64")
	mustSee(t, "", block("resources", "memory = 64"), "NOMAD_CPU_LIMIT", "100")
	mustSee(t, "", block("resources", "memory_max = 900"), "NOMAD_MEMORY_MAX_LIMIT", "900")
}

func TestPortOfAnotherTaskIsItsHostPort(t *testing.T) {
	db := taskBlock("my-db", block("resources", block("network", `port "admin-ui" { to = 80 }`)))
	mustSee(t, db, "", "NOMAD_PORT_my_db_admin_ui", "20002")
	mustSee(t, db, "", "NOMAD_PORT_my-db_admin-ui", "20002")
	mustSee(t, db, "", "NOMAD_IP_my_db_admin_ui", "127.0.0.1")
	mustSee(t, db, "", "NOMAD_ADDR_my_db_admin_ui", "127.0.0.1:20002")
	mustSee(t, db, "", "NOMAD_PORT_admin_ui", "80")
	mustSee(t, db+block("network", `port "my_db_admin_ui" { static = 7 }`), "", "NOMAD_PORT_my_db_admin_ui", "7")
}

func TestDotsInLabelsAreKeptAndReplaced(t *testing.T) {
	mustSee(t, block("network", `port "a.b" { static = 7 }`), "", "NOMAD_PORT_a.b", "7")
	mustSee(t, "", `meta = { "a.b-c" = "x" }`+"\n", "NOMAD_META_A.B_C", "x")
}

func TestPortsWhoseVariablesMeetKeepTheirOwnNumbers(t *testing.T) {
	src := inGroup(block("network", `port "a_b" { static = 1 }`, `port "a-b" { static = 2 } # here`) +
		taskBlock("app", block("env", `V = "${NOMAD_PORT_a_b} ${NOMAD_PORT_a-b}"`)))
	set, diags := loadText(src, Options{})
	mustReport(t, src, diags, "warning: Two ports for one variable")
	env := mustResolve(t, set.Jobs[0].Groups[0].Tasks[0], testInstance).Environ()
	must.Eq(t, []string{"1 2", "1"}, []string{env["V"], env["NOMAD_PORT_a_b"]})
}

func TestNoNameOfNomadsStaysAsTypedInSilence(t *testing.T) {
	for _, name := range strings.Fields(`NOMAD_MEMORY_MAX_LIMIT NOMAD_CPU_LIMIT NOMAD_CPU_CORES NOMAD_JOB_PARENT_ID NOMAD_PARENT_CGROUP NOMAD_UNIX_ADDR
		NOMAD_UPSTREAM_ADDR_db NOMAD_ALLOC_IP_http NOMAD_TOKEN NOMAD_TOKEN_a NOMAD_PORT_db_sql NOMAD_META_a attr.os.name node.class meta.rack`) {
		src := inTask(block("resources", "cores = 1") + block("env", `V = "${`+name+`}" # here`))
		set, diags := loadText(src, Options{})
		mustReport(t, src, diags, "warning: "+name+" has no value here, and stays as it is typed.")
		task := mustResolve(t, set.Jobs[0].Groups[0].Tasks[0], testInstance)
		must.MapNotContainsKey(t, task.Variables(), name)
		must.StrHasPrefix(t, name+" has no value here.", task.Unset(name))
	}
	const want = "warning: has no value here"
	runChecks(t, []check{
		{"job's meta", inJob(app + `meta { a = "${attr.os.name}" } # here`), want},
		{"group's service", inGroup(app + `service { tags = ["${NOMAD_PORT_x}"] } # here`), want},
		{"group's check", inGroup(app + block("service", "port = 1", block("check", `type = "http"`, `path = "${meta.a}" # here`))), want},
		{"group's vault", inGroup(app + block("vault", `change_mode = "noop"`, `role = "${node.class}" # here`)), want},
		{"through env", inTask(`user = env["NOMAD_CPU_CORES"] # here`), want},
		{"no secret block", inTask(`user = "${secret.a.b}" # here`), want},
		{"token outside config", inTask(`vault { change_mode = "noop" }` + "\n" + `service { tags = ["${VAULT_TOKEN}"] } # here`), "warning: only in config and env"},
		{"task of a group's service", inGroup(app + `service { name = "a-${TASK}" } # here`), "warning: ${TASK} is empty"},
		{"region", inJob(app + `region = "${region}" # here`), "warning: stays as it is typed"},
	})
}

func TestNamesThatMayHaveAValueGetNoWarning(t *testing.T) {
	src := inTask(block("identity", "env = true", `change_mode = "restart"`) + block("env", `A = "${NOMAD_TOKEN} ${NOMAD_ADDR} ${HOME}"`) +
		block("template", `data = "${NOMAD_TOKEN}"`, `destination = "x"`))
	_, diags := loadText(src, Options{})
	must.SliceEmpty(t, diags)
}

func TestNoSettingIsIgnoredInSilence(t *testing.T) {
	const want = "warning: Setting has no effect"
	runChecks(t, []check{
		{"path of a tcp check", inCheck(`type = "tcp"`, `path = "/x" # here`), want},
		{"protocol of a tcp check", inCheck(`type = "tcp"`, `protocol = "https" # here`), want},
		{"header of a tcp check", inCheck(`type = "tcp"`, `header { A = ["b"] } # here`), want},
		{"command of an http check", inCheck(`type = "http"`, `command = "x" # here`), want},
		{"TLS of a plain check", inCheck(`type = "http"`, `tls_skip_verify = true # here`), want},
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
	var visit func(*kind)
	visit = func(k *kind) {
		marks := map[string]mark{}
		for name, a := range k.args {
			marks[name] = a.mark
		}
		for name, c := range k.blocks {
			if marks[name] = c.mark; c.mark == 0 {
				visit(c.kind)
			}
		}
		for name, m := range marks {
			if section, marked := sections[m]; marked && !strings.Contains(section, "`"+name+"`") {
				missing = append(missing, name)
			}
		}
	}
	visit(kinds()["job"])
	must.SliceEmpty(t, missing)
}

func TestLoginsAreSignedAsNomadSignsThem(t *testing.T) {
	for body, want := range map[string]Algorithm{
		`name = "vault_default"`: RS256, `name = "consul_default"`: RS256, `name = "own"`: ES256,
		"name = \"vault_default\"\nalgorithm = \"ES256\"": ES256,
	} {
		must.Eq(t, want, mustLoadTask(t, inTask(block("identity", body))).Identities[0].Algorithm)
	}
	must.SliceEmpty(t, mustLoadTask(t, inTask(block("identity", "aud = []"))).Identities[0].Audience)
}

func TestKeystorePasswordIsOneThatJavaTakes(t *testing.T) {
	src := inCertificate(`pkcs12 { password = "pässwörd" } # here`)
	_, diags := loadText(src, Options{})
	mustReport(t, src, diags, "error: printable ASCII")
	must.StrNotContains(t, diags.Error(), "sswö")
}
