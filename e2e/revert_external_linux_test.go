package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func TestAnExternalServiceThatABadValueLeavesDownIsReverted(t *testing.T) {
	t.Parallel()
	for name, onBad := range map[string]string{"its restart fails": "exit 1", "it dies soon after": `limit="timeout 1"`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newOutsiderSite(t)
			s.write("restart.sh", fmt.Sprintf(`cd %s
[ -e svc.pid ] && kill "$(cat svc.pid)"
rm -f svc.pid
grep -q bad etc/value && %s
$limit sh service.sh &
until [ -s svc.pid ]; do sleep 0.05; done`, s.dir, onBad))
			s.writeJob(s.byPIDFile()+fmt.Sprintf(`restart_command = ["/bin/sh", %q]`, s.path("restart.sh")), `change_mode = "restart"`)
			s.setUpdate("auto_revert = true\nmin_healthy_time = \"3s\"\nhealthy_deadline = \"5s\"")
			r := s.run()
			s.awaitDown()
			s.write("value", "two")
			s.awaitInstalled("two")
			s.startService("two")
			first := s.await(outsider, "owes nothing", func(r api.Resource) bool { return r.Healthy && len(r.Owed) == 0 }).PID

			s.write("value", "bad")
			back := s.await(outsider, "is reverted", func(r api.Resource) bool {
				return strings.Contains(r.Error, "it was reverted") && r.PID != 0 && r.PID != first
			})
			must.Eq(t, back.PID, s.noted("start", "two"))
			r.expect("reverting it", 1)
			must.Eq(t, 1, r.count("reverting it"))

			s.write("value", "three")
			s.awaitFollowed(s.noted("start", "three"))
		})
	}
}

// newRevertingSite has a running service whose restarts are judged as update says.
func newRevertingSite(t *testing.T, update string) outsiderSite {
	s := newOutsiderSite(t)
	s.write("restart.sh", fmt.Sprintf("cd %s; kill $(cat svc.pid); rm svc.pid; /bin/sh service.sh &", s.dir))
	s.writeJob(s.byPIDFile()+fmt.Sprintf(`restart_command = ["sh", %q]`, s.path("restart.sh")), `change_mode = "restart"`)
	s.setUpdate("auto_revert = true\n" + update)
	s.startService("before")
	s.do("run", "--once", "--allow-write", "etc", "job.hcl")
	s.write("value", "two")
	return s
}

func (s outsiderSite) setUpdate(settings string) {
	s.write("job.hcl", strings.Replace(s.read("job.hcl"), "task ", "update {\n"+settings+"\n}\ntask ", 1))
}

func TestOnceSeesARestartThroughSoThatALaterStopRevertsNothing(t *testing.T) {
	t.Parallel()
	s := newRevertingSite(t, "min_healthy_time = \"1s\"\nhealthy_deadline = \"2s\"")
	must.Eq(t, 0, s.run("--once").wait())
	s.killProcess(s.noted("start", "two"))

	s.write("job.hcl", strings.NewReplacer(`"1s"`, `"1ms"`, `"2s"`, `"2ms"`).Replace(s.read("job.hcl")))
	r := s.run("--once")
	must.Eq(t, 1, r.wait())
	must.StrNotContains(t, r.output(), "halted")
	must.Eq(t, "two", s.read("etc/value"))
}

func TestAServiceThatDiedInItsTurnIsRevertedByTheNextEngine(t *testing.T) {
	t.Parallel()
	s := newRevertingSite(t, "min_healthy_time = \"1ms\"")
	job := s.read("job.hcl")
	s.write("job.hcl", strings.Replace(job, `"1ms"`, `"4m"`, 1))
	r := s.run()
	pid := s.noted("start", "two")
	s.awaitFollowed(pid)
	r.kill()
	s.killProcess(pid)

	s.write("job.hcl", strings.Replace(job, `"1ms"`, "\"1ms\"\nhealthy_deadline = \"2ms\"", 1))
	r = s.run()
	s.noted("start", "one")
	must.StrNotContains(t, r.output(), "it is not reverted")
}

func TestOnceRevertsAServiceThatDiesSoonAfterItsRestart(t *testing.T) {
	t.Parallel()
	s := newRevertingSite(t, "min_healthy_time = \"1ms\"")
	s.write("job.hcl", strings.Replace(s.read("job.hcl"), `"1ms"`, "\"3s\"\nhealthy_deadline = \"4s\"", 1))
	r := s.run("--once")
	r.expect("restarted", 1)
	s.killProcess(s.noted("start", "two"))
	must.Eq(t, 1, r.wait())
	must.StrContains(t, r.output(), "it was reverted")
	must.True(t, alive(s.noted("start", "one")))
}
