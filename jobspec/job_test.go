package jobspec

import "testing"

func TestJobsAreChecked(t *testing.T) {
	runChecks(t, []check{
		{"empty job", `job "a" {} # here`, "error: Job has no tasks"},
		{"duplicate job", inTask("") + "job \"shop\" { # here\n" + app + "}", `error: A job named "shop" is already declared at <stdin>:1`},
		{"duplicate group", inJob(block(`group "a"`, app) + "group \"a\" { # here\n" + app + "}"), "error: Duplicate group"},
		{"job id", inJob(app + `id = ".." # here`), "error: cannot start with a dot"},
	})
}
