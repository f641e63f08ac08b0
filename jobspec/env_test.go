package jobspec

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestEnvCanExtendWhatItOverrides(t *testing.T) {
	src := `locals { path = "${PATH}:/opt" }` + "\n" + inTask(block("env", "PATH = local.path", `A = "${B}"`, `B = "${A}"`, `C = "${SECRET}"`))
	task := mustLoad(t, src, Options{Environ: []string{"PATH=/bin", "SECRET=s"}}).Groups[0].Tasks[0]
	must.Eq(t, map[string]string{"PATH": "/bin:/opt", "A": "${A}", "B": "${A}", "C": "${SECRET}"}, mustResolve(t, task, testInstance).Env)
}

func TestTemplateGetsTheSameValueOfAnEnvEntryAsTheProcess(t *testing.T) {
	src := inTask(block("env", `PATH = "${PATH}:/opt"`, `ZONE = "${TZ}"`) + "\n" +
		block("template", `destination = "local/f"`, `data = "${PATH} ${ZONE} ${TZ}"`))
	task := mustLoad(t, src, Options{Environ: []string{"PATH=/bin", "TZ=UTC"}}).Groups[0].Tasks[0]
	must.Eq(t, "/bin:/opt UTC ${TZ}", mustResolve(t, task, testInstance).Templates[0].Data)

	// An upgrade must know the text that it finds stored, or it would restart the task.
	released := testInstance
	released.FirstRelease = true
	must.Eq(t, "${PATH}:/opt ${TZ} ${TZ}", mustResolve(t, task, released).Templates[0].Data)
}

func TestKeysOfEnvMayUseRunTimeVariables(t *testing.T) {
	for _, written := range []string{
		`{ "PORT_${NOMAD_ALLOC_INDEX}" = "${A}-${NOMAD_TASK_NAME}", A = 1 }`,
		`merge({ for name in ["PORT"] : "${name}_${NOMAD_ALLOC_INDEX}" => "1-app" }, { A = 1 })`,
	} {
		must.Eq(t, map[string]string{"PORT_2": "1-app", "A": "1"}, mustResolve(t, mustLoadTask(t, inTask("env = "+written)), testInstance).Env)
	}
	in := testInstance
	in.Node = "a=b"
	_, diags := mustLoadTask(t, inTask(`env = { "${node.unique.name}" = 1 }`)).Resolve(in)
	must.StrContains(t, diags.Error(), "A key of env comes out empty")
	runChecks(t, []check{
		{"unknown name", inTask(`env = { "${NOMAD_PORT_x}" = 1 } # here`), "warning: NOMAD_PORT_x has no value here"},
		{"meta", inTask(`meta = { "${NOMAD_ALLOC_ID}" = 1 } # here`), "error: The keys of meta must be known"},
	})
}
