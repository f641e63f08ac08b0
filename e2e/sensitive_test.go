package e2e

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func TestSensitiveValueIsInNothingThatARunSays(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", `variable "pw" { sensitive = true }
job "j" {
  task "postgres" {
    driver = "raw_exec"
    config {
      command = "sleep"
      args    = ["600"]
    }
    env { ALSO_A_NAME = substr("postgres${var.pw}", 0, 8) }
  }
  task "bad" {
    driver = "raw_exec"
    config { command = "/no/such/${upper(var.pw)}" }
  }
}`)
	const value = `pw=ca"nary\word`
	s.start("run", "--var", value, "job.hcl")
	s.awaitState("j/postgres.0/postgres", api.Running)
	must.StrContains(t, s.awaitState("j/bad.0/bad", api.Failed).Error, "/no/such/(sensitive)")
	planned, _ := s.try("plan", "--var", value, "job.hcl")
	events := s.do("events")
	must.StrContains(t, events, "started postgres/postgres")
	must.StrContains(t, events, "/no/such/(sensitive)")
	must.StrNotContainsFold(t, planned+events+s.do("status", "--json"), "nary")
}
