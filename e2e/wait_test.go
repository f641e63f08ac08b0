package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func TestWaitForABatchTaskEndsWithItsStatus(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("status", "0")
	s.write("job.hcl", oneGroup(`type = "batch"`, shellTask("b", "exit $(cat "+s.path("status")+")", "")+witness("stays", "")))
	r := s.start("run", "job.hcl")
	s.awaitState("j/g.0/b", api.Exited)
	s.write("status", "7")
	must.StrContains(t, s.exits(7, "restart", "--wait", "b"), "exited with status 7")
	s.write("status", "0")
	must.StrContains(t, s.do("start", "--wait", "b"), "completed j/g.0/b\n")

	// The engine ends with its last task, and still answers.
	s.write("job.hcl", oneGroup(`type = "batch"`, shellTask("last", "exit 3", "")))
	must.StrContains(t, s.exits(3, "reload", "--wait"), "add         j/g.0/last\n")
	must.Eq(t, 1, r.wait())
}

func TestReloadWaitsOnlyForWhatItChangedAndFailsWithIt(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	deadline := "1m"
	job := func(count int, text, more string) {
		s.write("job.hcl", oneGroup("", fmt.Sprintf("count = %d\nupdate {\n min_healthy_time = \"100ms\"\n healthy_deadline = %q\n}\n", count, deadline)+
			witness("w", valueOfText("restart", text)+more))+strings.Replace(oneGroup("", shellTask("sick", "exit 1", "")), `"j"`, `"k"`, 1))
	}
	job(2, "a", "")
	s.start("run", "job.hcl")
	s.awaitNote("j/g.0/w", "start", "a")
	s.awaitNote("j/g.1/w", "start", "a")
	must.Eq(t, "reloaded\n", s.do("reload", "--wait"))

	job(1, "b", `kill_timeout = "9s"`)
	output := s.do("reload", "--wait")
	for _, line := range []string{"edit        j/g.0/w\n", "~ kill_timeout = 5s -> 9s\n", "remove      j/g.1/w\n", "healthy j/g.0/w\n", "removed j/g.1/w\n"} {
		must.StrContains(t, output, line)
	}
	must.Eq(t, 2, s.awaitNote("j/g.0/w", "start", "b"))

	job(1, `{{ "x" | parseInt }}`, "")
	must.StrContains(t, s.exits(1, "reload", "--wait"), "j/g.0/w: template.local/value: ")
	deadline = "3s"
	job(1, `{{ (nomadVar "absent").v }}`, "")
	must.RegexMatch(t, regexp.MustCompile(`not healthy within 3s.*waits for .*absent`), s.exits(1, "reload", "--wait"))
}

func TestWaitFailsWithAHookThatWouldBeRetriedForEver(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	job := func(more string) { s.write("job.hcl", oneGroup("", witness("w", "")+more)) }
	job("")
	s.start("run", "job.hcl")
	s.awaitState("j/g.0/w", api.Running)

	job(shellTask("migrate", "exit 4", hook("prestart", false)))
	must.StrContains(t, s.exits(1, "reload", "--wait"), "it exited with status 4")

	// One that can give up gets its attempts.
	limited := hook("prestart", false) + "restart {\n attempts = 5\n delay = \"10ms\"\n}\n"
	job(shellTask("migrate", "test -e tried || { touch tried; exit 4; }", limited))
	must.StrContains(t, s.do("reload", "--wait"), "completed j/g.0/migrate\n")

	job(shellTask("migrate", "exit 5", limited))
	must.StrContains(t, s.do("reload", "--wait"), "completed j/g.0/migrate: it had finished before, and did not run again\n")
}

// crashing returns a task that exits at once, again and again, with the status in local/value.
// On "good" it stays. It adds a line to the site's file "crashes" each time.
func (s *site) crashing(blocks string) string {
	script := fmt.Sprintf(`v=$(cat local/value); [ "$v" = good ] && exec sleep 3600; echo >> %s; exit "$v"`, s.path("crashes"))
	return shellTask("t", script, "restart {\n delay = \"100ms\"\n}\n"+blocks)
}

const verifyOnceLetGo = `verify {
  command = "/bin/sh"
  args    = ["-c", "until [ -e local/go ]; do sleep 0.05; done"]
  timeout = "2m"
}
`

func (s *site) letVerifyGo() {
	s.t.Helper()
	must.NoError(s.t, os.WriteFile(s.taskPath("j/g.0/t", "local/go"), nil, 0o644))
}

func noopTemplate(text string) string {
	return strings.Replace(valueOfText("noop", text), "local/value", "local/other", 1)
}

func TestReloadWaitOverlooksCrashesOfAnInstanceThatWaitsForItsTurn(t *testing.T) {
	t.Parallel()
	for name, templates := range map[string]string{
		"its own text":          valueOfText("restart", "VALUE"),
		"a file that it copies": noopTemplate("VALUE") + valueOfText("restart", `{{ file "local/other" }}`),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			job := func(value string) {
				s.write("job.hcl", oneGroup("", "count = 2\nupdate {\n min_healthy_time = \"1s\"\n}\n"+s.crashing(strings.Replace(templates, "VALUE", value, 1))))
			}
			job("3")
			engine := s.start("run", "job.hcl")
			engine.expect("g.0/t starts again in", 1)
			engine.expect("g.1/t starts again in", 1)

			job("4")
			must.StrContains(t, s.exits(1, "reload", "--wait"), "it exited with status 4")

			job("good")
			output := s.do("reload", "--wait")
			must.StrContains(t, output, "healthy j/g.0/t\n")
			must.StrContains(t, output, "healthy j/g.1/t\n")
		})
	}
}

func TestReloadWaitFailsAtACrashThoughAnInputThatItDidNotEditIsStale(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	job := func(value string) {
		s.write("job.hcl", oneGroup("", s.crashing(noopTemplate(valueOfVariable)+valueOfText("restart", value))))
	}
	job("good")
	s.do("var", "put", "app/config", "v=1")
	s.start("run", "job.hcl")
	s.awaitState("j/g.0/t", api.Running)
	s.do("var", "delete", "app/config")
	s.awaitState("j/g.0/t/template.local/other", api.Stale)

	job("4")
	must.StrContains(t, s.exits(1, "reload", "--wait"), "it exited with status 4")
}

func TestReloadWaitFailsAtACrashFromTheFirstPartOfAChange(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	job := func(value, verify string) {
		slow := strings.Replace(noopTemplate(value), "}\n", verify+"}\n", 1)
		s.write("job.hcl", oneGroup("", quickRoll+shellTask("t", strings.Replace(witnessScript, "note HUP", "exit 4", 1), valueOfText("signal", value)+slow)))
	}
	job("a", "")
	engine := s.start("run", "job.hcl")
	s.awaitNote("j/g.0/t", "start", "a")

	job("b", verifyOnceLetGo)
	reload := s.start("reload", "--wait")
	engine.expect("it exited with status 4", 1)
	s.awaitNote("j/g.0/t", "start", "b")
	s.letVerifyGo()
	must.Eq(t, 1, reload.wait())
	must.StrContains(t, reload.output(), "it exited with status 4")
}

func TestReloadWaitFailsWhileARerunHoldsTheChangeBack(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{"the task stays up": witnessScript, "the task keeps crashing": "sleep 0.3; exit 4"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			job := func(value string) {
				const update = "update {\n min_healthy_time = \"1s\"\n healthy_deadline = \"3s\"\n}\n"
				first := shellTask("first", "exit $(cat local/value)", "rerun = true\n"+hook("prestart", false)+valueOfText("restart", valueOfVariable))
				s.write("job.hcl", oneGroup("", update+first+shellTask("t", script, "restart {\n delay = \"100ms\"\n}\n"+valueOfText("signal", value))))
			}
			job("a")
			s.do("var", "put", "app/config", "v=0")
			engine := s.start("run", "job.hcl")
			engine.expect("started g/t", 1)
			s.do("var", "put", "app/config", "v=1")
			engine.expect("it exited with status 1", 1)

			job("b")
			must.StrContains(t, s.exits(1, "reload", "--wait"), "j/g.0/t: it was not healthy within 3s")
			must.Eq(t, "a", s.read(s.taskPath("j/g.0/t", "local/value")))
		})
	}
}

func TestReloadWaitOverlooksCrashesWhileTheNewFileIsBeingMade(t *testing.T) {
	t.Parallel()
	for name, template := range map[string]string{
		"verify is slow":        "data = \"good\"\n" + verifyOnceLetGo,
		"a variable is missing": fmt.Sprintf("data = %q", valueOfVariable),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.write("job.hcl", oneGroup("", quickRoll+s.crashing(valueOfText("restart", "3"))))
			engine := s.start("run", "job.hcl")
			engine.expect("starts again in", 1)

			s.write("job.hcl", oneGroup("", quickRoll+s.crashing("template {\n destination = \"local/value\"\n change_mode = \"restart\"\n"+template+"\n}\n")))
			reload := s.start("reload", "--wait")
			reload.expect("reloaded", 1)
			before := len(s.read("crashes"))
			s.eventually("it has started and crashed on the old file", func() bool { return len(s.read("crashes")) >= before+2 })

			s.letVerifyGo()
			s.do("var", "put", "app/config", "v=good")
			must.Eq(t, 0, reload.wait())
			must.StrContains(t, reload.output(), "healthy j/g.0/t\n")
		})
	}
}

func TestReloadWaitGivesUpOnATaskThatCrashesAndNeverGetsTheChange(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	job := func(text string) {
		s.write("job.hcl", oneGroup("", "update {\n min_healthy_time = \"100ms\"\n healthy_deadline = \"2s\"\n}\n"+s.crashing(valueOfText("restart", text))))
	}
	job("3")
	s.start("run", "job.hcl").expect("starts again in", 1)
	job(valueOfVariable)
	must.RegexMatch(t, regexp.MustCompile(`not healthy within 2s.*waits for .*app/config`), s.exits(1, "reload", "--wait"))
}
