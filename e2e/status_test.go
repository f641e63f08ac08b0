package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func TestStatusShowsLifePendingActionsAndTroubleAndCheckFailsOnlyForTrouble(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("value", "one")
	s.write("job.hcl", oneGroup("", witness("a", `certificate "c" {
  dns_names = ["localhost"]
  ttl       = "90d"
  change_mode {
    mode  = "signal"
    splay = "1000h"
  }
}`)+witness("b", s.valueFrom("value", ""))))
	s.start("run", "job.hcl")
	pid := s.awaitState("j/g.0/a", api.Running).PID
	s.awaitState("j/g.0/b", api.Running)
	table := s.do("status", "--check")
	must.RegexMatch(t, regexp.MustCompile(fmt.Sprintf(`\nj/g.0/a +running +up \w+, pid %d.*\n  certificate.c +ready +█{10} \w+ left +renew in [56]\dd`, pid)), table)

	// The splay holds back the new root, so the rotation waits for this task.
	s.do("rotate", "signer.default")
	s.await("j/g.0/a", "is owed a signal", func(r api.Resource) bool { return len(r.Owed) > 0 })
	table = s.do("status", "--check")
	must.StrContains(t, table, "owed: signal SIGHUP")
	must.StrContains(t, table, "rotation: delivering the next key\n    waits for: j/g.0/a\n")

	must.NoError(t, os.Remove(s.path("value")))
	s.awaitState("j/g.0/b/template.local/value", api.Stale)
	s.do("status")
	output, code := s.try("status", "--check")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "in need of attention: j/g.0/b/template.local/value")
	must.StrNotContains(t, s.do("status", "--check", "g/a"), "j/g.0/b")
	output, code = s.try("status", "nobody")
	must.Eq(t, 1, code)
	must.StrContains(t, output, `no address has "nobody" in it`)
}

func TestStatusCheckFailsForARunningTaskWithAnError(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("value", "one")
	s.write("job.hcl", oneGroup("", witness("w", s.valueFrom("value", "change_mode {\n mode = \"script\"\n command = \"/bin/false\"\n}"))))
	s.start("run", "job.hcl")
	s.awaitNote("j/g.0/w", "start", "one")
	s.write("value", "two")
	must.Eq(t, api.Running, s.await("j/g.0/w", "has an error", func(r api.Resource) bool { return r.Error != "" }).State)
	output, code := s.try("status", "--check")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "error: change script /bin/false exited with status 1")
}

func TestWithNoEngineEachCommandSaysSoAndWhereItLooked(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, args := range []string{"status", "status --check", "events", "events -f", "logs w", "logs -f w", "reload", "stop", "stop w", "start w", "exec w -- true", "restart w", "signal w HUP", "rotate w"} {
		output, code := s.try(strings.Fields(args)...)
		must.Eq(t, 1, code, must.Sprint(args))
		must.StrContains(t, output, "no engine is running: nothing answers at "+s.path(".reconcile/control/engine.sock"))
	}
	must.DirNotExists(t, s.path(".reconcile"))
}

func decodeEventLines(t *testing.T, text string) (events []api.Event) {
	t.Helper()
	for line := range strings.Lines(text) {
		var e api.Event
		must.NoError(t, json.Unmarshal([]byte(line), &e))
		events = append(events, e)
	}
	return events
}

func TestEventsGiveTheChainOfCausesAndOutlastTheEngine(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("other", "")+witness("w", `identity "api" {
  aud = ["a"]
}
template {
  destination = "local/value"
  data        = "{{ identity \"api\" | sha256Hex }}"
  change_mode = "signal"
}`)))
	r := s.start("run", "--keep-tasks", "job.hcl")
	s.awaitState("j/g.0/other", api.Running)
	s.eventually("it handles signals", func() bool { return len(s.journal("j/g.0/w", "start")) > 0 })
	follower := s.start("events", "-f", "w")
	follower.expect("started g/w", 1)
	s.do("rotate", "identity.api")
	follower.expect("signalled g/w with SIGHUP", 1)
	must.Eq(t, 0, r.interrupt())

	offline := s.do("events", "w")
	must.StrContains(t, offline, "no engine is running")
	must.RegexMatch(t, regexp.MustCompile(`SIGHUP: template.local/value rendered\n +← identity.api renewed\n +← asked for by hand\n`), offline)

	s.start("run", "job.hcl")
	follower.expect("restored g/w", 1)
	must.Eq(t, 0, follower.interrupt())
	must.Eq(t, 1, follower.count("signalled g/w"))
	must.Eq(t, 0, follower.count("g/other"))

	last := decodeEventLines(t, s.do("events", "--json", "-n", "2", "w"))
	must.Len(t, 2, last)
	must.Eq(t, "signalled", last[0].Type)
	must.Eq(t, []string{"template.local/value rendered", "identity.api renewed", "asked for by hand"}, last[0].Causes)
	must.Eq(t, "restored", last[1].Type)

	must.Eq(t, last[:1], decodeEventLines(t, s.do("events", "--json", "--type", "signalled", "-n", "1", "w")))
	none, _ := s.try("events", "--type", "restarted", "w")
	must.StrContains(t, none, "leave out --type")
	misspelt, status := s.try("events", "--type", "signaled")
	must.Eq(t, 2, status)
	must.StrContains(t, misspelt, ", signalled, ")
}

func TestLogsFollowAcrossRotationAndRestartsOfTheTaskAndTheEngine(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const lines = 150_000 // of 7 bytes and more, so past one file
	script := fmt.Sprintf(`trap 'seq 1000001 %d' USR1; trap 'exit 0' TERM; echo "up $$"; echo oops >&2; while :; do sleep 5 & wait $!; done`, 1_000_000+lines)
	s.write("job.hcl", oneGroup("", shellTask("w", script, "logs {\n max_file_size = 1\n}")))
	r := s.start("run", "--no-output", "--keep-tasks", "job.hcl")
	s.awaitState("j/g.0/w", api.Running)
	follower := s.start("logs", "-f", "--stdout", "w")
	follower.expect("up ", 1)
	s.do("signal", "w", "USR1")
	follower.expect("\n", 1+lines)
	must.FileExists(t, s.path(".reconcile/logs/j/g.0/w/stdout.1"))

	must.Eq(t, 0, r.interrupt())
	s.start("run", "--no-output", "job.hcl").expect("restored", 1)
	s.do("restart", "w")
	follower.expect("up ", 2)
	must.Eq(t, 0, follower.interrupt())
	must.Eq(t, 2+lines, follower.count("\n"))
	must.True(t, s.do("logs", "--stdout", "w") == follower.output())
	must.Eq(t, `{"stream":"stderr","text":"oops"}`+"\n", s.do("logs", "--json", "--stderr", "-n", "1", "w"))

	s.do("stop")
	output := s.do("logs", "-n", "1", "w")
	must.StrContains(t, output, "no engine is running")
	must.StrContains(t, output, "oops\n")
}
