package jobspec

import (
	"testing"

	"github.com/shoenig/test/must"
)

func hooked(name, hook string, lines ...string) string {
	return block("task \""+name+"\"", append(lines, `driver = "d"`, `lifecycle { hook = "`+hook+`" }`)...)
}

func sidecar(name, hook string, lines ...string) string {
	return block("task \""+name+"\"", append(lines, `driver = "d"`, block("lifecycle", `hook = "`+hook+`"`, "sidecar = true"))...)
}

func TestLifecyclesAreChecked(t *testing.T) {
	post := hooked("post", "poststop")
	runChecks(t, []check{
		{"sidecar without hook", inTask(block("lifecycle", "sidecar = true # here")), "warning: sidecar needs a hook"},
		{"poststop sidecar", inGroup(app + taskBlock("b", block("lifecycle", `hook = "poststop"`, "sidecar = true # here"))), "error: cannot be a sidecar"},
		{"poststop with no main task", inTask(`lifecycle { hook = "poststop" } # here`), "error: Group has no main task"},
		{"poststart with no main task", inGroup(hooked("a", "prestart") + taskBlock("b", `lifecycle { hook = "poststart" } # here`)), "error: Group has no main task"},
		{"only prestart", inJob("group \"g\" { # here\n" + hooked("a", "prestart") + "\n}"), "warning: only prestart tasks"},
		{"prestart leader", inGroup(app + hooked("b", "prestart", "leader = true # here")), "error: cannot lead"},
		{"poststop leader", inGroup(app + hooked("b", "poststop", "leader = true # here")), "warning: leads nothing"},
		{
			"poststop restarted for a change", inGroup(app + hooked("b", "poststop", block("template", `data = "x"`, `destination = "a"`, `change_mode = "restart" # here`))),
			"warning: never restarted",
		},
		{"poststop waits for a service", inGroup(app + hooked("b", "poststop", `depends_on = ["app"] # here`)), "error: cannot wait for it to be ready"},
		{"sidecar waits for poststop", inGroup(app + post + sidecar("b", "poststart", `depends_on = ["post"] # here`)), "error: A sidecar cannot wait"},
		{"waits for a service's poststop", inJob(block(`group "g"`, app, post) + taskBlock("b", `depends_on = ["g.post"] # here`)), "error: only when its service has stopped"},
	})
}

func TestUnusualLifecyclesThatWorkAreAccepted(t *testing.T) {
	post := hooked("post", "poststop")
	for name, src := range map[string]string{
		"a test that leads its service":    inJob(block(`group "g"`, app, post, hooked("test", "poststart", "leader = true")) + taskBlock("b", `depends_on = ["g.post"]`)),
		"a sidecar that leads":             inGroup(app + sidecar("b", "prestart", "leader = true")),
		"a batch after another's poststop": inJob("type = \"batch\"\n" + block(`group "g"`, app, post) + taskBlock("b", `depends_on = ["g.post"]`)),
		"poststop after a batch succeeds":  inJob("type = \"batch\"\n" + block(`group "g"`, app, hooked("b", "poststop", `depends_on = ["app"]`))),
		"poststop after poststop":          inGroup(app + post + hooked("b", "poststop", `depends_on = ["post"]`)),
		"poststop needs another group":     inJob(block(`group "g"`, app, hooked("b", "poststop", `depends_on = ["db.db"]`)) + taskBlock("db", "")),
	} {
		_, diags := loadText(src, Options{})
		must.SliceEmpty(t, withoutNotes(diags), must.Sprint(name))
	}
}
