package jobspec

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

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
