package jobspec

import (
	"encoding/json"
	"math/rand/v2"
	"testing"

	"github.com/shoenig/test/must"
)

func TestVariablesFromInputsArriveByteForByte(t *testing.T) {
	task := mustLoadTask(t, `locals { both = "${A}${B}" }`+"\n"+inTask(
		block("env", `COPY = "e${A}"`, `AGAIN = COPY`)+block("config", `args = [local.both, join("=", ["é", AGAIN])]`)))
	alphabet := []rune("e\u0301\u0323é\u212b\u1100\u1161\uf900\U0010ffc3\"\\$ {\n<\u2028")
	rng := rand.New(rand.NewPCG(1, 2))
	text := func() string {
		runes := make([]rune, rng.IntN(5))
		for i := range runes {
			runes[i] = alphabet[rng.IntN(len(alphabet))]
		}
		return string(runes)
	}
	for range 1000 {
		a, b := text(), text()
		resolved := mustResolve(t, task, Instance{Env: map[string]string{"A": a, "B": b}})
		must.Eq(t, map[string]string{"COPY": "e" + a, "AGAIN": "e" + a}, resolved.Env)
		encoded, diags := resolved.Config(anyOptions)
		must.SliceEmpty(t, diags)
		var config struct{ Args []string }
		must.NoError(t, json.Unmarshal(encoded, &config))
		must.Eq(t, []string{a + b, "é=e" + a}, config.Args)
	}
}

func TestValueThatCannotArriveWholeIsAnError(t *testing.T) {
	src := inTask(block("env", `V = base64encode(A) # here`))
	_, diags := mustLoadTask(t, src).Resolve(Instance{Env: map[string]string{"A": "e\u0301"}})
	mustReport(t, src, diags, "error: Value would be altered")

	src = inTask(block("config", `args = [A] # here`))
	_, diags = mustResolve(t, mustLoadTask(t, src), Instance{Env: map[string]string{"A": "\xff"}}).Config(anyOptions)
	mustReport(t, src, diags, "error: not UTF-8")
}
