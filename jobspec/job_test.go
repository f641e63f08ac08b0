package jobspec

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestJobsAreChecked(t *testing.T) {
	runChecks(t, []check{
		{"empty job", `job "a" {} # here`, "error: Job has no tasks"},
		{"duplicate job", inTask("") + "job \"shop\" { # here\n" + app + "}", `error: A job named "shop" is already declared at <stdin>:1`},
		{"duplicate group", inJob(block(`group "a"`, app) + "group \"a\" { # here\n" + app + "}"), "error: Duplicate group"},
		{"job id", inJob(app + `id = ".." # here`), "error: cannot start with a dot"},
	})
}

func TestSlashInANameIsEscapedForPathsAndKeptForTheTask(t *testing.T) {
	job := mustLoad(t, block(`job "team/../app"`, block(`group "a/b\\c"`, block("network", `port "53/udp" { static = 53 }`), app)), Options{})
	must.Eq(t, []string{"team%2F..%2Fapp", "a%2Fb%5Cc"}, []string{job.Name, job.Groups[0].Name})
	env := mustResolve(t, job.Groups[0].Tasks[0], testInstance).Environ()
	must.Eq(t, []string{"team/../app", `a/b\c`, "53"}, []string{env["NOMAD_JOB_ID"], env["NOMAD_GROUP_NAME"], env["NOMAD_PORT_53_udp"]})
	runChecks(t, []check{
		{"the same once escaped", block(`job "a/b"`, app) + "job \"a%2Fb\" { # here\n" + app + "}", "error: Duplicate job"},
		{"parent", "job \"../a\" { # here\n" + app + "}", "error: cannot start with a dot"},
	})
}
