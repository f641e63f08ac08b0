package jobspec

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

const sensitiveVariable = "variable \"pw\" { sensitive = true }\n"

func TestHideFindsWhatAJobComputes(t *testing.T) {
	src := sensitiveVariable + inGroup("meta { m = \"<${strrev(var.pw)}>\" }\n"+taskBlock("app", `env {
  A = "${NOMAD_META_m}${NOMAD_ALLOC_INDEX}"
  B = substr(var.pw, 0, 2)
}
config {
  command = "/bin/${upper(NOMAD_META_m)}"
  args    = ["--public", "--key=${base64encode(var.pw)}&x=${A}"]
}`))
	s := mustLoad(t, src, Options{Vars: []string{`pw=se"cr<t`}}).Sensitive
	for text, want := range map[string]string{
		`se"cr<t`:                     Mask,
		`"se\"cr<t" "se\"cr\u003ct"`:  `"` + Mask + `" "` + Mask + `"`,
		`m is <t<rc"es>`:              "m is " + Mask,
		`exec /bin/<T<RC"ES>: denied`: "exec /bin/" + Mask + ": denied",
		"--public --key=c2UiY3I8dA==": "--public --key=" + Mask,
		`close "se"`:                  `close "` + Mask + `"`,
	} {
		must.Eq(t, want, s.Hide(text))
	}
	must.Nil(t, mustLoad(t, strings.Replace(src, "true", "false", 1), Options{Vars: []string{"pw=a"}}).Sensitive)
}

func TestExcerptsOfUnparsedFilesHoldNoSecret(t *testing.T) {
	must.Nil(t, Excerptable([]byte("pw = \"a\" b\n")))
	const public = "variable \"a\" { default = \"shown\" }\n"
	must.Eq(t, public+"variable \"b\" {\ndefault = ***\n****************\n*\njob \"j\" {\n",
		string(Excerptable([]byte("\ufeff"+public+"variable \"b\" {\ndefault = \"ab\nsensitive = true\n}\njob \"j\" {\n"))))
}

// FuzzSensitive checks that the mark changes no value that a task gets, and that
// the masked form does not depend on the secret.
func FuzzSensitive(f *testing.F) {
	for _, expression := range []string{
		`var.pw`, `"a${var.pw}b"`, `try(tonumber(var.pw), 1)`, `can(regex("1", var.pw))`, `"%{ for c in split("", var.pw) }${c}.%{ endfor }"`,
		`jsonencode({ (var.pw) = 1 })`, `keys({ for k in [var.pw] : k => 1 })[0]`, `length(toset([var.pw, "12"]))`, `lookup({ "12" = "a" }, var.pw, "b")`,
		`format("%5s", var.pw)`, `coalesce(var.pw, "x")`, `var.pw == "12" ? "a" : null`, `upper(E)`, `"${env.E}${NOMAD_ALLOC_INDEX}"`, `var["pw"]`, `values(var)[0]`,
	} {
		f.Add(expression)
	}
	f.Fuzz(func(t *testing.T, expression string) {
		resolve := func(sensitive, value string) *Task {
			src := fmt.Sprintf("variable \"pw\" { sensitive = %-5s }\n", sensitive) + inTask("env {\nE = var.pw\nA = "+expression+"\n}")
			set, diags := loadText(src, Options{Vars: []string{"pw=" + value}})
			if diags.HasErrors() || set.UsesSecret() {
				t.Skip()
			}
			resolved, diags := set.Jobs[0].Groups[0].Tasks[0].Resolve(testInstance)
			if diags.HasErrors() {
				t.Skip()
			}
			return resolved
		}
		one, other := resolve("true", "12"), resolve("true", "xyz")
		must.Eq(t, resolve("false", "12").Env, one.Env)
		if _, set := other.Env["A"]; set && len(one.Env) == len(other.Env) {
			must.Eq(t, one.Masked().Env, other.Masked().Env)
		}
	})
}
