package jobspec

import (
	"testing"

	"github.com/shoenig/test/must"
)

func secretBlock(name, path string, lines ...string) string {
	return block(`secret "`+name+`"`, append([]string{`provider = "nomad"`, `path = "` + path + `"`}, lines...)...)
}

func TestSecretsAreInheritedByNameAndStayOutOfTheEnvironment(t *testing.T) {
	env := `env = { URL = "db://${PW}@x", PW = base64encode(secret.db.pass-word), KEY = secret["api"]["a.b"], DIR = NOMAD_TASK_DIR }` + "\n"
	task := mustLoadTask(t, inJob(secretBlock("db", "job")+secretBlock("api", "job")+block(`group "g"`, secretBlock("db", "group"), taskBlock("app", env))))
	got := map[string][]string{}
	for _, s := range Blocks[Secret](task) {
		got[s.Name] = append([]string{s.Path}, s.Keys()...)
	}
	must.Eq(t, map[string][]string{"db": {"group", "pass-word"}, "api": {"job", "a.b"}}, got)
	for name, want := range map[string]bool{"URL": true, "PW": true, "KEY": true, "DIR": false} {
		must.Eq(t, want, task.EnvUsesSecret(name), must.Sprint(name))
	}

	in := testInstance
	in.Env = map[string]string{"secret.db.pass-word": "pw", "secret.api.a.b": "k"}
	environ := mustResolve(t, task, in).Environ()
	must.Eq(t, []string{"db://cHc=@x", "k"}, []string{environ["URL"], environ["KEY"]})
	must.MapNotContainsKey(t, environ, "secret.api.a.b")
	must.StrContains(t, task.Unset("secret.db.x"), "only in config and env")
}

func TestSecretsAreChecked(t *testing.T) {
	db := secretBlock("db", "p")
	vault := func(lines ...string) string {
		return inTask(block(`secret "s"`, `provider = "vault"`, `path = "p"`, block("config", lines...)))
	}
	const misplaced = "refusal: can be used only in config and env"
	runChecks(t, []check{
		{"unknown", inTask(db + block("env", `A = secret.bd.k # here`)), `error: no secret block named "bd"`},
		{"no key", inTask(db + block("env", `A = secret.db # here`)), "error: Name one of the secret's keys"},
		{"in a tag", inTask(db + block("service", `tags = [secret.db.k] # here`)), misplaced},
		{"in meta", inTask(db + block("meta", `a = secret.db.k # here`)), misplaced},
		{"through env", inTask(db + block("env", `A = secret.db.k`) + block("service", `tags = ["${A}"] # here`)), misplaced},
		{"in a template", inTask(db + block("template", `destination = "x"`, `data = "${secret.db.k}" # here`)), misplaced},
		{"plugin", inTask(block(`secret "s"`, `provider = "aws" # here`, `path = "p"`)), "refusal: secret provider plugins"},
		{"engine", vault(`engine = "kv3" # here`), "error: engine must be"},
		{"option", vault(`namespace = "a" # here`), `warning: has no option "namespace"`},
		{"namespace", inTask(secretBlock("s", "p", block("config", `namespace = "other" # here`))), "refusal: reads only the variables of its own"},
		{"twice", inTask(db + "secret \"db\" { # here\nprovider = \"nomad\"\npath = \"q\"\n}"), "error: Duplicate secret"},
	})
}

func TestFunctionsWaitForTheValueOfASecret(t *testing.T) {
	load := func(field string) *Task {
		return mustLoadTask(t, inTask(secretBlock("db", "p")+block("env", `JSON = base64decode(secret.db.k)`, `USER = jsondecode(JSON).`+field)))
	}
	task := load("user")
	must.NotEq(t, mustResolve(t, task, testInstance).Env["USER"], mustResolve(t, load("name"), testInstance).Env["USER"], must.Sprint("an edit must show"))
	must.True(t, task.EnvUsesSecret("USER"))

	in := testInstance
	in.Env = map[string]string{"secret.db.k": "eyJ1c2VyIjoibWUifQ=="}
	must.Eq(t, "me", mustResolve(t, task, in).Env["USER"])
	in.Env = map[string]string{"secret.db.k": "canary!"}
	_, diags := task.Resolve(in)
	must.True(t, diags.HasErrors())
	must.StrNotContains(t, diags.Error(), "canary")
}

func TestEntryWithAComputedKeyIsKnownToUseASecret(t *testing.T) {
	task := mustResolve(t, mustLoadTask(t, inTask(secretBlock("db", "p")+`env = { "K_${NOMAD_ALLOC_INDEX}" = secret.db.k, A = 1 }`)), testInstance)
	for name, want := range map[string]bool{"K_2": true, "A": false, "OTHER": false} {
		must.Eq(t, want, task.EnvUsesSecret(name), must.Sprint(name))
	}
}
