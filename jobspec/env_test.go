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
