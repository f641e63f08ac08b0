package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

const (
	outsider = "j/g.0/svc"

	// outsiderScript is a service that notes each start and SIGHUP, with its pid and its config.
	outsiderScript = `note() { echo "$1 $$ $(cat etc/value)" >> journal; }
trap 'note HUP' HUP
echo $$ > svc.pid
note start
while :; do sleep 5 & wait $!; done`
)

func externalTask(name, config, blocks string) string {
	return fmt.Sprintf("task %q {\ndriver = \"external\"\nconfig {\n%s\n}\n%s\n}\n", name, config, blocks)
}

// outsiderSite has a job that installs the file "value" as the config of outsiderScript.
type outsiderSite struct{ *site }

func newOutsiderSite(t *testing.T) outsiderSite {
	if testing.Short() {
		t.Skip("it takes some seconds")
	}
	s := outsiderSite{newSite(t)}
	s.write("service.sh", outsiderScript)
	s.write("etc/value", "before")
	s.write("value", "one")
	return s
}

func (s outsiderSite) writeJob(config, change string) {
	s.write("job.hcl", oneGroup("", externalTask("svc", config, s.valueFrom("value", fmt.Sprintf("install { path = %q }\n%s", s.path("etc/value"), change)))))
}

func (s outsiderSite) run(flags ...string) *run {
	return s.start(slices.Concat([]string{"run", "--allow-write", "etc"}, flags, []string{"job.hcl"})...)
}

func (s outsiderSite) byPIDFile() string { return fmt.Sprintf("pid_file = %q\n", s.path("svc.pid")) }

func (s outsiderSite) service() *exec.Cmd {
	cmd := exec.Command("/bin/sh", "service.sh")
	cmd.Dir = s.dir
	return cmd
}

// noted waits for the service's journal to end in a line, and returns the pid in that.
func (s outsiderSite) noted(what, value string) (pid int) {
	s.t.Helper()
	s.eventually("the service notes "+what+" with "+value, func() bool {
		words := strings.Fields(s.read("journal"))
		if n := len(words); n >= 3 && words[n-3] == what && words[n-1] == value {
			pid, _ = strconv.Atoi(words[n-2])
		}
		return pid > 0
	})
	return pid
}

func (s outsiderSite) startService(value string) int {
	s.t.Helper()
	s.write("journal", "")
	cmd := s.service()
	must.NoError(s.t, cmd.Start())
	go func() { _ = cmd.Wait() }()
	return s.noted("start", value)
}

func (s outsiderSite) awaitFollowed(pid int) {
	s.t.Helper()
	s.await(outsider, "follows the service and owes it nothing", func(r api.Resource) bool {
		return r.State == api.Running && r.PID == pid && len(r.Owed) == 0 && r.Error == ""
	})
}

func (s outsiderSite) awaitInstalled(value string) {
	s.t.Helper()
	s.eventually(value+" is installed", func() bool { return s.read("etc/value") == value })
}

func (s outsiderSite) awaitDown() {
	s.t.Helper()
	s.await(outsider, "is down", func(r api.Resource) bool { return r.State == api.Failed && r.Reason == "service_down" })
}

func TestServiceIsFollowedThroughRestartsAndOutlivesItsTask(t *testing.T) {
	t.Parallel()
	s := newOutsiderSite(t)
	s.writeJob(s.byPIDFile(), `change_mode = "signal"`)
	r := s.run()
	s.awaitDown()
	must.Eq(t, "one", s.read("etc/value"))
	must.Eq(t, "before", s.read("etc/.value.before-reconcile"))

	// What starts after the write has read it. The kernel rounds a start down to 10 ms.
	time.Sleep(20 * time.Millisecond)
	pid := s.startService("one")
	s.awaitFollowed(pid)
	s.killProcess(pid)
	pid = s.startService("one")
	s.awaitFollowed(pid)
	must.Eq(t, 0, r.count("signalled"))

	s.write("value", "two")
	must.Eq(t, pid, s.noted("HUP", "two"))
	s.write("journal", "")
	s.write("etc/value", "drift")
	s.noted("HUP", "two")
	r.expect("put back", 1)

	// Another service has been told nothing, however old it is.
	other := exec.Command("/bin/sh", "-c", "mkdir other; cd other; ln -s ../etc ../journal .; . ../service.sh")
	other.Dir = s.dir
	must.NoError(t, other.Start())
	go func() { _ = other.Wait() }()
	s.noted("start", "two")
	s.write("value", "three")
	s.noted("HUP", "three")
	s.awaitFollowed(pid)
	s.writeJob(fmt.Sprintf("pid_file = %q", s.path("other/svc.pid")), `change_mode = "signal"`)
	s.write("journal", "")
	s.do("reload")
	must.Eq(t, other.Process.Pid, s.noted("HUP", "three"))

	output, code := s.try("restart", outsider)
	must.Eq(t, 1, code)
	must.StrContains(t, output, "no way to restart")

	s.write("job.hcl", oneGroup("", witness("other", "")))
	s.do("reload")
	r.expect("left its service alone", 1)
	must.Eq(t, 0, r.interrupt())
	must.True(t, alive(other.Process.Pid))
	must.Eq(t, "three", s.read("etc/value"))
}

func TestInputThatCannotBeMadeKeepsNoOtherFromTheService(t *testing.T) {
	t.Parallel()
	s := newOutsiderSite(t)
	s.writeJob(s.byPIDFile(), `change_mode = "signal"`)
	s.startService("before")
	r := s.run()
	s.noted("HUP", "one")
	must.Eq(t, 0, r.interrupt())

	s.write("value", "two")
	s.writeJob(s.byPIDFile(), fmt.Sprintf("change_mode = \"signal\"\n}\ntemplate {\ndestination = \"local/never\"\ndata = %q", `{{ with nomadVar "absent" }}{{ .x }}{{ end }}`))
	s.run()
	s.noted("HUP", "two")
	s.awaitState(outsider+"/template.local/never", api.Pending)
}

func TestWhatFailsVerifyIsNotInstalled(t *testing.T) {
	t.Parallel()
	s := newOutsiderSite(t)
	s.writeJob("", "verify {\ncommand = \"grep\"\nargs = [\"one\"]\n}")
	s.run()
	s.awaitInstalled("one")
	s.write("value", "two")
	s.awaitStale(outsider+"/template.local/value", "verify")
	must.Eq(t, "one", s.read("etc/value"))
}

func TestRestartCommandMayLeaveADaemonAndNeverStartsOne(t *testing.T) {
	t.Parallel()
	s := newOutsiderSite(t)
	s.write("restart.sh", fmt.Sprintf("cd %s; kill $(cat svc.pid); rm svc.pid; /bin/sh service.sh &", s.dir))
	s.writeJob(s.byPIDFile()+fmt.Sprintf(`restart_command = ["sh", %q]`, s.path("restart.sh")), `change_mode = "restart"`)
	s.startService("before")
	r := s.run()
	pid := s.noted("start", "one")
	s.awaitFollowed(pid)
	r.expect("restarted", 1)

	s.killProcess(pid)
	s.write("value", "two")
	s.awaitInstalled("two")
	s.awaitDown()
	must.Eq(t, 0, r.interrupt())
	must.Eq(t, 2, strings.Count(s.read("journal"), "start"))
}

func TestUnitIsReloadedAndRestartedThroughSystemd(t *testing.T) {
	t.Parallel()
	s := newOutsiderSite(t)
	systemd := servers.StartSystemd(t, "svc.service", s.service)
	s.env = []string{"DBUS_SYSTEM_BUS_ADDRESS=" + systemd.Address}
	pid := systemd.Restart()
	s.noted("start", "before")
	s.writeJob(`unit = "svc"`, `change_mode = "reload"`)
	r := s.run()
	must.Eq(t, pid, s.noted("HUP", "one"))
	s.awaitFollowed(pid)
	must.Eq(t, []string{"reload svc.service"}, systemd.Calls())

	systemd.Break(true)
	s.write("value", "two")
	s.await(outsider, "says why", func(r api.Resource) bool { return strings.Contains(r.Error, "journalctl -u svc.service") })
	systemd.Break(false)
	s.noted("HUP", "two")
	s.awaitFollowed(pid)

	// An edit of the task is nothing to the service.
	s.writeJob("unit = \"svc\"\ntimeout = \"1m\"", `change_mode = "restart"`)
	calls := systemd.Calls()
	s.do("reload", "--wait")
	s.awaitFollowed(pid)
	must.Eq(t, calls, systemd.Calls())

	s.write("value", "three")
	pid = s.noted("start", "three")
	s.awaitFollowed(pid)
	must.Eq(t, 0, r.interrupt())
	must.Eq(t, append(calls, "restart svc.service"), systemd.Calls())
	must.True(t, alive(pid))
}

func TestOnceRepeatsWhatFailedAndOtherwiseChangesNothing(t *testing.T) {
	t.Parallel()
	s := newOutsiderSite(t)
	s.writeJob("", fmt.Sprintf("change_mode {\nmode = \"script\"\ncommand = \"sh\"\nargs = [%q]\n}", s.path("hook.sh")))
	once := func(code int) string {
		t.Helper()
		r := s.run("--once")
		must.Eq(t, code, r.wait(), must.Sprint(r.output()))
		return r.output()
	}
	output, code := s.try("run", "--once", "job.hcl")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "--allow-write")
	must.Eq(t, "before", s.read("etc/value"))

	s.write("hook.sh", "exit 3")
	must.StrContains(t, once(1), "status 3")
	s.write("hook.sh", fmt.Sprintf("cd %s; cat etc/value >> hooks; sleep 600 &", s.dir))
	once(0)
	before, err := os.Stat(s.path("etc/value"))
	must.NoError(t, err)
	once(0)
	after, err := os.Stat(s.path("etc/value"))
	must.NoError(t, err)
	must.True(t, os.SameFile(before, after))
	must.Eq(t, "one", s.read("hooks"))

	s.write("value", "two")
	must.StrContains(t, s.do("plan", "--allow-write", "etc", "job.hcl"), "script")
	must.Eq(t, "one", s.read("etc/value"))
	once(0)
	must.Eq(t, "onetwo", s.read("hooks"))

	s.write("job.hcl", oneGroup("", witness("w", "")))
	must.StrContains(t, once(1), "--once takes external tasks only")
}

func TestInstalledFileKeepsAChmodButNotTheModeOfAnOverwrite(t *testing.T) {
	t.Parallel()
	s := newOutsiderSite(t)
	s.writeJob("", "")
	path, once := s.path("etc/value"), []string{"run", "--once", "--allow-write", "etc", "job.hcl"}
	s.do(once...)

	must.NoError(t, os.Chmod(path, 0o640))
	s.write("value", "two")
	s.do(once...)
	must.FileMode(t, path, 0o640)

	s.write("etc/value", "drift")
	must.NoError(t, os.Chmod(path, 0o644))
	s.do(once...)
	must.Eq(t, "two", s.read("etc/value"))
	must.FileMode(t, path, 0o640)
}

func TestTwoInstallsToOneFileThroughALinkAreRefused(t *testing.T) {
	t.Parallel()
	s := newOutsiderSite(t)
	must.NoError(t, os.Symlink("etc", s.path("alias")))
	s.writeJob("", fmt.Sprintf("install { path = %q }\ninstall { path = %q }", s.path("alias/new/f"), s.path("etc/new/f")))
	must.StrContains(t, s.exits(1, "validate", "job.hcl"), "etc/new/f is also installed at")
}
