package jobspec

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func TestDependenciesAreChecked(t *testing.T) {
	runChecks(t, []check{
		{"depends_on", inGroup(app + taskBlock("b", `depends_on = ["ap"] # here`)), `error: Did you mean "app"?`},
		{"depends_on in another group", inJob(taskBlock("db", "") + taskBlock("b", `depends_on = ["db"] # here`)), `error: Did you mean "db.db"?`},
		{"depends_on no instance", inJob(block(`group "a"`, "count = 0", app) + taskBlock("b", `depends_on = ["a.app"] # here`)), "warning: Dependency never runs"},
		{"depends on itself", inTask(`depends_on = ["app"] # here`), "error: web.app waits for web.app (depends_on, <stdin>:5)"},
		{
			"cycle", inGroup(taskBlock("a", `depends_on = ["b"] # here`) + taskBlock("b", `depends_on = ["web.a"]`)),
			"error: web.a waits for web.b (depends_on, <stdin>:5); web.b waits for web.a (depends_on, <stdin>:9).",
		},
		{
			"cycle through prestart", inGroup(app + taskBlock("init", "lifecycle { hook = \"prestart\" } # here\ndepends_on = [\"app\"]")),
			"error: web.app waits for web.init (a prestart task, <stdin>:9); web.init waits for web.app (depends_on, <stdin>:10).",
		},
		{
			"cycle through poststop", inGroup(taskBlock("a", `depends_on = ["z"] # here`) + taskBlock("z", `lifecycle { hook = "poststop" }`)),
			"error: web.z waits for web.a (as a poststop task, <stdin>:9).",
		},
	})
}

func TestDependenciesOnOtherJobsAreChecked(t *testing.T) {
	db := func(lines ...string) string {
		return block(`job "db"`, block(`group "roles"`, taskBlock("set", strings.Join(lines, "\n"))))
	}
	on := func(name string) string { return inTask(`depends_on = ["` + name + `"] # here`) }
	runChecks(t, []check{
		{"unknown task", on("db/roles/sett") + db(), `error: Did you mean "db/roles/set"?`},
		{"an index", on("db/roles.0/set") + db(), `error: Did you mean "db/roles/set"?`},
		{"no group", on("db/set") + db(), "error: or JOB/GROUP/TASK"},
		{"unknown job", on("dbs/roles/set") + db(), `refusal: None of the files has a job "dbs"`},
		{"its own job by name", on("shop/web/app"), "error: web.app waits for web.app"},
		{
			"cycle", on("db/roles/set") + db(`depends_on = ["shop/web/app"]`),
			"error: shop/web/app waits for db/roles/set (depends_on, <stdin>:5); db/roles/set waits for shop/web/app",
		},
	})
	task := mustLoadTask(t, inTask(`depends_on = ["db/roles/set", "db/roles/set"]`)+db())
	must.Eq(t, []TaskRef{{Job: "db", Group: "roles", Task: "set"}}, task.DependsOn)
}
