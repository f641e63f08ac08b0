package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

const serviceReader = "j/readers.0/r"

// serviceJob returns the group "g", and a witness that depends on its task t.
func serviceJob(group, mode, text string) string {
	reader := witness("r", "depends_on = [\"g.t\"]\n"+valueOfText(mode, text))
	return oneGroup(fmt.Sprintf("group \"readers\" {\n%s}", reader), group)
}

func TestServiceIsListedWhileReadyAndThroughRestartsOfTheEngine(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	group := "count = 2\n" + witness("t", "") + witness("helper", "") +
		checkedByFile("name = \"api\"\nport = \"8080\"\ntags = [\"blue\"]", `task = "t"`)
	// The check is slow, so that a new engine goes a while without a verdict.
	group = strings.NewReplacer(`"/bin/cat"`, `"/bin/sh"`, `["local/ok"]`, `["-c", "sleep 0.3; cat local/ok"]`).Replace(group)
	job := serviceJob(group, "signal", `{{ range nomadService "blue.api" }}{{ .Address }}:{{ .Port }} {{ end }}`+
		`{{ len (nomadService "red.api") }} {{ range nomadServices }}{{ .Name }}{{ .Tags }}{{ end }}`)
	s.write("job.hcl", job)
	r := s.start("run", "job.hcl")
	s.setCheck("j/g.0/t", true)
	s.setCheck("j/g.1/t", true)
	const two, one = "127.0.0.1:8080 127.0.0.1:8080 0 api[blue]", "127.0.0.1:8080 0 api[blue]"
	s.awaitNote(serviceReader, "start", two)

	for range 3 {
		r.kill()
		r = s.start("run", "job.hcl")
		s.awaitState("j/g.0/t/check.ok", api.Ready)
		s.awaitState("j/g.1/t/check.ok", api.Ready)
		s.do("reload")
		s.quiesce(serviceReader)
		must.StrNotContains(t, r.output(), "rendered")
	}

	r.kill()
	must.NoError(t, os.Remove(s.taskPath("j/g.1/t", "local/ok")))
	s.start("run", "job.hcl")
	s.awaitNote(serviceReader, "HUP", one)
	s.setCheck("j/g.1/t", true)
	s.awaitNote(serviceReader, "HUP", two)

	s.write("job.hcl", strings.Replace(job, "count = 2", "count = 1", 1))
	s.do("reload")
	s.awaitNote(serviceReader, "HUP", one)
	must.Eq(t, []string{one, two, one}, s.noteValues(serviceReader, "HUP"))
	must.SliceLen(t, 1, s.journal(serviceReader, "start"))
}

func TestServiceLeavesTheListBeforeItsTaskIsSignalledToStop(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", serviceJob(witness("t", "shutdown_delay = \"1h\"\nservice {\nname = \"api\"\n}"), "signal", `{{ len (nomadService "api") }}`))
	s.start("run", "job.hcl")
	s.awaitNote(serviceReader, "start", "1")
	s.do("restart", theTask)
	s.awaitNote(serviceReader, "HUP", "0")
	must.SliceEmpty(t, s.journal(theTask, "TERM"))
}

func TestServiceOfAProcessThatAwaitsItsTurnIsListedAndCheckedAsBefore(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	job := func(port, file string) string {
		service := strings.Replace(checkedByFile("name = \"api\"\nport = \""+port+"\"", ""), "local/ok", file, 1)
		return serviceJob("count = 2\n"+witness("t", service+"env {\nPORT = \""+port+"\"\n}"), "signal", `{{ range nomadService "api" }}{{ .Port }};{{ end }}`)
	}
	s.write("job.hcl", job("81", "local/journal"))
	s.start("run", "job.hcl")
	s.awaitNote(serviceReader, "start", "81;81;")

	// No process passes the new check, so the roll stays with the first.
	s.write("job.hcl", job("82", "local/ok"))
	s.do("reload")
	var failed []string
	s.eventually("a check fails", func() bool {
		for address, r := range s.status() {
			if r.Kind == "check" && r.State == api.Failed {
				failed = append(failed, strings.TrimSuffix(address, "/check.ok"))
			}
		}
		return failed != nil
	})
	must.SliceLen(t, 1, failed)
	s.awaitNote(serviceReader, "HUP", "81;")

	s.setCheck("j/g.0/t", true)
	s.setCheck("j/g.1/t", true)
	s.awaitNote(serviceReader, "HUP", "82;82;")
}
