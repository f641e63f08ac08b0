package jobspec

import "testing"

func TestChecksAreChecked(t *testing.T) {
	runChecks(t, []check{
		{"check port", inCheck(`type = "tcp"`, `port = "db" # here`), `error: no port "db"`},
		{"check without port", inTask(block("service", `check { type = "tcp" } # here`)), "refusal: Check has no port"},
		{"script check", inTask(block("service", `check { type = "script" } # here`)), `error: A script check needs "command"`},
		{"check protocol", inCheck(`type = "http"`, `protocol = "htps" # here`), "error: not one of http, https"},
	})
}
