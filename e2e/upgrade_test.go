package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func TestNewBinaryTakesOverFromAnOldDriverWithNoRestart(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	installed := s.path("reconcile")
	// What follows an executable's last section makes it another build, and harms nothing.
	install := func(trailer string) {
		s.write("reconcile", s.read(binary)+trailer)
		must.NoError(t, os.Chmod(installed, 0o755))
	}
	launch := func() *run {
		// Through a shell, as a child that another test is forking may hold the new file open.
		cmd := s.command("-c", `until "$0" version 2>/dev/null; do :; done; exec "$0" run --keep-tasks job.hcl`, installed)
		cmd.Path, cmd.Args[0] = "/bin/sh", "sh"
		return s.startCommand(cmd)
	}
	driverExe := func() string {
		exe, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", s.driverPID("raw_exec")))
		return exe
	}
	const task = "j/g.0/w"
	s.write("value", "one")
	s.write("job.hcl", oneGroup("", witness("w", s.valueFrom("value", `change_mode = "signal"`)+`certificate "c" {
  dns_names   = ["localhost"]
  change_mode = "restart"
}`)))
	install("old")
	old := launch()
	pid := s.awaitState(task, api.Running).PID
	s.awaitNote(task, "start", "one")
	driver, certificate := s.driverPID("raw_exec"), s.read(s.taskPath(task, "secrets/c/tls.crt"))

	install("and new")
	must.Eq(t, 0, old.interrupt())
	s.write("value", "two")
	launch()
	must.Eq(t, 1, s.awaitNote(task, "HUP", "two"))
	must.Eq(t, pid, s.status()[task].PID)
	must.Len(t, 1, s.journal(task, "start"))
	must.Eq(t, certificate, s.read(s.taskPath(task, "secrets/c/tls.crt")))
	must.Eq(t, driver, s.driverPID("raw_exec"))
	must.Eq(t, installed+" (deleted)", driverExe())

	// The old driver must still start tasks, and gives way once it has none.
	s.do("restart", "w")
	must.Eq(t, 2, s.awaitNote(task, "start", "two"))
	s.eventually("the new build serves the task", func() bool { return driverExe() == installed })
}
