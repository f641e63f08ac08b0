package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

func TestWatchAppliesSavedFilesAndRefusesBrokenOnes(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const task = "j/g.0/w"
	job := func(prefix string) string {
		return "variable \"v\" {}\n" + oneGroup("", witness("w", fmt.Sprintf(`template {
  destination = "local/value"
  data        = "%s${var.v}"
  change_mode = "signal"
}
template {
  destination = "local/included"
  data        = file("included.tpl")
}`, prefix)))
	}
	s.write("jobs/j.hcl", job("a"))
	s.write("jobs/included.tpl", "old")
	s.write("site.vars", `v = "1"`)
	r := s.start("run", "--watch", "--var-file", "site.vars", "jobs")
	s.awaitNote(task, "start", "a1")

	s.write("jobs/notes.txt", "no job")
	s.write("jobs/j.hcl", job("a"))
	s.write("site.vars", `v = "2"`)
	s.awaitNote(task, "HUP", "a2")

	s.write("jobs/j.hcl", "job {")
	r.expect("refused to reload", 1)
	must.StrContains(t, s.do("events", "--type", "failed"), "← the first error is at jobs/j.hcl:1\n")
	must.NoError(t, os.WriteFile(s.path("jobs/j.hcl"), []byte(job("b")), 0o644))
	s.awaitNote(task, "HUP", "b2")

	s.write("jobs/included.tpl", "new")
	s.eventually("the included file is applied", func() bool { return s.read(s.taskPath(task, "local/included")) == "new" })

	s.write("jobs/k.hcl", strings.Replace(oneGroup("", witness("w", "")), `"j"`, `"k"`, 1))
	s.awaitState("k/g.0/w", api.Running)
	r.expect("started k/g/w", 1)
	must.Eq(t, 4, r.count("reloaded the job files"))
	must.Len(t, 1, s.journal(task, "start"))
}

func TestMetricsAndHealthTellOfExpiryDeliveryAndTrouble(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	listen := servers.FreeAddress(t)
	get := func(path string) string {
		response, err := http.Get("http://" + listen + path)
		must.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		must.NoError(t, err)
		must.Eq(t, http.StatusOK, response.StatusCode)
		return string(body)
	}
	const task, certificate = "j/g.0/w", "certificate \"c\" {\n dns_names = [\"localhost\"]\n change_mode = \"signal\"\n}\n"
	s.write("value", "one")
	s.write("job.hcl", oneGroup("", witness("w", certificate+s.valueFrom("value", ""))))
	r := s.start("run", "--listen", listen, "job.hcl")
	s.awaitNote(task, "start", "one")
	s.do("rotate", "certificate.c")
	r.expect("signalled", 1)
	must.NoError(t, os.Remove(s.path("value")))
	s.awaitState(task+"/template.local/value", api.Stale)

	must.Eq(t, "ok\n", get("/healthz"))
	metrics := get("/metrics")
	for _, line := range []string{
		fmt.Sprintf(`reconcile_expiry_timestamp_seconds{address="j/g.0/w/certificate.c",kind="certificate"} %g`, float64(s.status()[task+"/certificate.c"].ExpiresAt.Unix())),
		`reconcile_renewals_total{kind="certificate"} 1`,
		`reconcile_failures_total{kind="certificate"} 0`,
		`reconcile_delivery_seconds_count{action="signal"} 1`,
		`reconcile_resource_troubled{address="j/g.0/w/template.local/value",kind="template"} 1`,
		`reconcile_resources{kind="task",state="running"} 1`,
	} {
		must.StrContains(t, metrics, "\n"+line+"\n")
	}
	for _, name := range regexp.MustCompile(`reconcile_\w+`).FindAllString(operateSource(t, "examples/alerts/reconcile.rules.yml"), -1) {
		must.StrContains(t, metrics, "\n"+name, must.Sprint("an example alert needs it"))
	}

	s.write("job.hcl", oneGroup("", witness("w", "")))
	s.do("reload")
	s.eventually("the certificate has no series", func() bool { return !strings.Contains(get("/metrics"), "certificate.c") })
}

func operateSource(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile("../" + path)
	must.NoError(t, err)
	return string(text)
}

func TestSystemdIsToldOfReadinessReloadsAndTheStopAndItsWatchdogIsFed(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	manager, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: s.path("notify"), Net: "unixgram"})
	must.NoError(t, err)
	defer manager.Close()
	must.NoError(t, manager.SetReadDeadline(time.Now().Add(3*patience)))
	notices := make(chan string, 10_000)
	go func() {
		defer close(notices)
		for buffer := make([]byte, 4096); ; {
			n, err := manager.Read(buffer)
			if err != nil {
				return
			}
			notices <- string(buffer[:n])
		}
	}()
	next := func() string {
		for notice := range notices {
			if notice != "WATCHDOG=1" {
				return notice
			}
		}
		return ""
	}

	s.env = []string{"NOTIFY_SOCKET=" + s.path("notify"), "WATCHDOG_USEC=400000"}
	s.write("job.hcl", oneGroup("", witness("w", "")))
	r := s.start("run", "--keep-tasks", "job.hcl")
	must.Eq(t, "READY=1\nSTATUS=running the job files", <-notices)
	for range 3 {
		must.Eq(t, "WATCHDOG=1", <-notices)
	}
	pid := s.awaitState("j/g.0/w", api.Running).PID

	s.write("job.hcl", "job {")
	r.signal(syscall.SIGHUP)
	must.RegexMatch(t, regexp.MustCompile(`^RELOADING=1\nMONOTONIC_USEC=\d+\n?$`), next())
	must.StrHasPrefix(t, "READY=1\nSTATUS=running on after a refused reload", next())

	r.signal(syscall.SIGTERM)
	must.Eq(t, "STOPPING=1", next())
	must.Eq(t, 0, r.wait())
	must.True(t, alive(pid))
}

func TestExampleUnitIsValid(t *testing.T) {
	t.Parallel()
	analyze, err := exec.LookPath("systemd-analyze")
	if err != nil {
		t.Skip("systemd is not installed")
	}
	s := newSite(t)
	s.write("reconcile.service", strings.ReplaceAll(operateSource(t, "examples/systemd/reconcile.service"), "/usr/local/bin/reconcile", binary))
	s.write("reconcile-tasks.service", operateSource(t, "examples/systemd/reconcile-tasks.service"))
	output, err := exec.Command(analyze, "verify", s.path("reconcile.service"), s.path("reconcile-tasks.service")).CombinedOutput()
	must.NoError(t, err, must.Sprint(string(output)))
	must.StrNotContains(t, string(output), "reconcile.service")
	must.StrNotContains(t, string(output), "reconcile-tasks.service")
}

// operateChildren returns the children of a process, zombies too.
func operateChildren(parent int) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, e := range entries {
		status, _ := os.ReadFile("/proc/" + e.Name() + "/status")
		if pid, err := strconv.Atoi(e.Name()); err == nil && strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", parent)) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func TestAsPID1OrphansAreReapedStatusesAreKeptAndTheStopIsClean(t *testing.T) {
	t.Parallel()
	unshare := []string{"unshare", "--pid", "--fork", "--mount-proc", "--kill-child"}
	if output, err := exec.Command(unshare[0], append(unshare[1:], "true")...).CombinedOutput(); err != nil {
		t.Skipf("a pid namespace needs root: %v: %s", err, output)
	}
	s := newSite(t)
	contained := func(file string) *run {
		cmd, outer := exec.Command(unshare[0], slices.Concat(unshare[1:], []string{binary, "run", file})...), s.command()
		cmd.Dir, cmd.Env = outer.Dir, outer.Env
		return s.startCommand(cmd)
	}
	const task = "j/g.0/w"
	s.write("value", "one")
	// One task leaves an orphan, and the other's verify command rejects "bad".
	s.write("job.hcl", oneGroup("", shellTask("parent", "(sleep 600 &); exec tail -f /dev/null", "")+witness("w", s.valueFrom("value", `change_mode = "signal"
verify {
  command = "/bin/sh"
  args    = ["-c", "if grep -q bad $0; then exit 7; fi"]
}`))))
	r := contained("job.hcl")
	s.awaitNote(task, "start", "one")
	first := operateChildren(r.cmd.Process.Pid)[0]
	var orphans []int
	s.eventually("the orphan is the engine's child", func() bool {
		orphans = slices.DeleteFunc(operateChildren(first), func(pid int) bool { return s.read(fmt.Sprintf("/proc/%d/cmdline", pid)) != "sleep\x00600\x00" })
		return len(orphans) == 1
	})
	must.NoError(t, syscall.Kill(orphans[0], syscall.SIGKILL))
	s.eventually("the orphan is reaped", func() bool { return !slices.Contains(operateChildren(first), orphans[0]) })

	s.write("value", "bad")
	r.expect("rejected the new content: exit status 7", 1)
	must.NoError(t, syscall.Kill(first, syscall.SIGHUP))
	r.expect("reloaded the job files", 1)
	must.NoError(t, syscall.Kill(first, syscall.SIGTERM))
	must.Eq(t, 0, r.wait())
	must.Len(t, 1, s.journal(task, "TERM"))

	s.write("batch.hcl", oneGroup(`type = "batch"`, shellTask("b", "exit 3", "")))
	r = contained("batch.hcl")
	must.Eq(t, 1, r.wait())
	must.StrContains(t, r.output(), "exited with status 3")
}

func TestControlSocketRefusesAnotherUserWhateverItsMode(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("acting as another user needs root")
	}
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("w", "")))
	s.start("run", "job.hcl")
	s.awaitState("j/g.0/w", api.Running)
	stopAsNobody := func() string {
		cmd := s.command("stop")
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		r := s.startCommand(cmd)
		must.Eq(t, 1, r.wait())
		return r.output()
	}
	must.StrContains(t, stopAsNobody(), "is for the engine's own user only")
	must.NoError(t, os.Chmod(s.path(".reconcile/control"), 0o777))
	must.NoError(t, os.Chmod(s.path(".reconcile/control/engine.sock"), 0o777))
	must.StrContains(t, stopAsNobody(), "the engine went away")
	must.Eq(t, api.Running, s.status()["j/g.0/w"].State)
}

func TestDriverListAndTestTellGoodPluginsFromBad(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	must.RegexMatch(t, regexp.MustCompile(`\nraw_exec +built in +\S+ +signals, scripts, limits\n`), s.do("driver", "list"))
	must.NoError(t, os.Mkdir(s.path("plugins"), 0o755))
	must.NoError(t, os.Symlink("/bin/true", s.path("plugins/reconcile-driver-mute")))
	output, code := s.try("driver", "list", "--plugin-dir", "plugins")
	must.Eq(t, 1, code)
	must.RegexMatch(t, regexp.MustCompile(`\nmute +plugin +error: .*before its handshake`), output)
	output, code = s.try("driver", "test", "plugins/reconcile-driver-mute")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "before its handshake")

	var report struct{ Checks []struct{ Result string } }
	must.NoError(t, json.Unmarshal([]byte(s.do("driver", "test", "--json", "raw_exec")), &report))
	must.SliceNotEmpty(t, report.Checks)
	must.Eq(t, "pass", report.Checks[0].Result)
}
