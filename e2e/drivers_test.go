package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

// buildExampleDriver builds examples/driver as a module of its own, into plugins/.
func (s *site) buildExampleDriver() string {
	s.t.Helper()
	const module = "github.com/reconcile/reconcile"
	repository, err := filepath.Abs("..")
	must.NoError(s.t, err)
	for _, name := range []string{"examples/driver/main.go", "go.mod", "go.sum"} {
		s.write("snippet/"+filepath.Base(name), s.read(filepath.Join(repository, name)))
	}
	plugin := s.path("plugins/reconcile-driver-snippet")
	must.NoError(s.t, os.Mkdir(filepath.Dir(plugin), 0o755))
	for _, args := range [][]string{
		{"mod", "edit", "-module=example.com/snippet", "-require=" + module + "@v0.0.0", "-replace=" + module + "=" + repository},
		{"build", "-o", plugin},
	} {
		cmd := exec.Command("go", args...)
		cmd.Dir = s.path("snippet")
		output, err := cmd.CombinedOutput()
		must.NoError(s.t, err, must.Sprint(string(output)))
	}
	must.NoError(s.t, os.Chmod(plugin, 0o755))
	return plugin
}

func TestThirdPartyDriverConformsRunsAJobAndFailsAlone(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	plugin := s.buildExampleDriver()
	job := func(option string) string {
		return oneGroup("", witness("other", "")+fmt.Sprintf("task \"t\" {\ndriver = \"snippet\"\nconfig {\n%s = %q\n}\n%s}\n",
			option, witnessScript, s.valueFrom("input", `change_mode = "signal"`)))
	}
	s.write("input", "one")
	s.write("job.hcl", job("cod"))
	output, code := s.try("validate", "--plugin-dir", "plugins", "job.hcl")
	must.Eq(t, 1, code)
	must.StrContains(t, output, `Did you mean "code"?`)

	var suite struct {
		Checks []struct{ Name, Result, Detail string }
	}
	must.NoError(t, json.Unmarshal([]byte(s.do("driver", "test", "--json", plugin)), &suite))
	must.SliceNotEmpty(t, suite.Checks)
	for _, check := range suite.Checks {
		must.Eq(t, "pass", check.Result, must.Sprint(check.Name, ": ", check.Detail))
	}

	s.write("job.hcl", job("code"))
	r := s.start("run", "--plugin-dir", "plugins", "job.hcl")
	s.quiesce(theTask)
	pid := s.status()[theTask].PID

	// The plugin dies, and what is then in its place is no plugin at all.
	must.NoError(t, os.Rename(plugin, s.path("good")))
	must.NoError(t, os.WriteFile(plugin, []byte("#!/bin/sh\necho hello\n"), 0o755))
	for _, p := range s.processesOf(s.path("good")) {
		s.killProcess(p)
	}
	s.write("input", "two")
	s.await(theTask, "names its driver's fault", func(r api.Resource) bool { return strings.Contains(r.Error, "snippet") })
	s.quiesce("j/g.0/other")

	must.NoError(t, os.Rename(s.path("good"), plugin))
	s.awaitNote(theTask, "HUP", "two")
	must.Eq(t, pid, s.status()[theTask].PID)
	must.SliceLen(t, 1, s.journal("j/g.0/other", "start"))
	must.Eq(t, 0, r.interrupt())
	must.SliceEmpty(t, s.processes())
}

func TestConfinedTaskReadsItsOwnSecretsAndNoneOfTheEngines(t *testing.T) {
	t.Parallel()
	s := newVisibleSite(t)
	s.write("beside-the-job", "x")
	forbidden := []string{s.path("beside-the-job"), s.path(".reconcile/key"), s.path(".reconcile/store.db"), "../neighbour/secrets/nomad_token"}
	script := "until [ -e ../alloc/up ]; do sleep 0.05; done; for f in secrets/nomad_token " + strings.Join(forbidden, " ") + "; do cat $f >/dev/null 2>&1 && echo read $f; done; true"
	confined := func(name, script string) string {
		return strings.Replace(shellTask(name, script, "identity {\nfile = true\n}"), `"raw_exec"`, `"exec"`, 1)
	}
	s.write("job.hcl", oneGroup(`type = "batch"`, confined("t", script)+confined("neighbour", "touch ../alloc/up")))
	output, code := s.try("run", "job.hcl")
	if code != 0 && strings.Contains(output, "this kernel cannot confine") {
		t.Skip(output)
	}
	must.Eq(t, 0, code, must.Sprint(output))
	must.Eq(t, "read secrets/nomad_token\n", s.read(".reconcile/logs/"+theTask+"/stdout.0"))
	for _, path := range forbidden {
		if !filepath.IsAbs(path) {
			path = s.taskPath(theTask, path)
		}
		must.FileExists(t, path)
	}
}

func TestContainerGetsRenewalsAndSurvivesEngineAndDriver(t *testing.T) {
	t.Parallel()
	podman := servers.StartPodman(t)
	s := newSite(t)
	s.env = []string{"DOCKER_HOST=" + podman.Host}
	script := strings.NewReplacer("$(cat local/value 2>/dev/null)", "$(head -n 2 /secrets/c/tls.crt | tail -n 1)", "local/", "/local/").Replace(witnessScript)
	s.write("job.hcl", oneGroup("", fmt.Sprintf(`task "t" {
  driver = "docker"
  config {
    image        = %q
    network_mode = "host"
    command      = "sh"
    args         = ["-c", %q]
  }
  certificate "c" {
    change_mode = "signal"
  }
}`, servers.PodmanImage, script)))
	containers := func() []string {
		ids, err := podman.Containers(t.Context())
		must.NoError(t, err)
		return ids
	}
	// A certificate's first line holds its serial number.
	onDisk := func() string { return strings.Split(s.read(s.taskPath(theTask, "secrets/c/tls.crt")), "\n")[1] }
	renew := func() string {
		before := onDisk()
		s.do("rotate", "certificate.c")
		s.eventually("the certificate is replaced", func() bool { return onDisk() != before })
		return onDisk()
	}
	r := s.start("run", "job.hcl")
	s.awaitState(theTask, api.Running)
	s.awaitNote(theTask, "start", onDisk())
	must.Eq(t, 1, s.awaitNote(theTask, "HUP", renew()))

	s.await(theTask, "is owed nothing", func(r api.Resource) bool { return len(r.Owed) == 0 })
	r.kill()
	s.killProcess(s.driverPID("docker"))
	r = s.start("run", "job.hcl")
	must.True(t, s.awaitState(theTask, api.Running).Restored)
	must.Eq(t, 2, s.awaitNote(theTask, "HUP", renew()))
	must.SliceLen(t, 1, s.journal(theTask, "start"))
	must.SliceLen(t, 1, containers())

	must.Eq(t, 0, r.interrupt())
	must.SliceEmpty(t, containers())
}

func TestRunEndsWhenInterruptedThoughThereIsNoDockerDaemon(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.env = []string{"DOCKER_HOST=unix://" + s.path("absent.sock")}
	s.write("job.hcl", oneGroup("", "task \"t\" {\ndriver = \"docker\"\nconfig {\nimage = \"busybox\"\n}\n}\n"))
	r := s.start("run", "job.hcl")
	s.await(theTask, "names the daemon's socket", func(r api.Resource) bool { return strings.Contains(r.Error, "absent.sock") })
	must.Eq(t, 0, r.interrupt())
	must.SliceEmpty(t, s.processes())
}

func TestDriverTestRefusesAFileThatOthersCanWrite(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("reconcile-driver-open", "#!/bin/sh\ntouch \"$0.ran\"\n")
	must.NoError(t, os.Chmod(s.path("reconcile-driver-open"), 0o777))
	output, code := s.try("driver", "test", "reconcile-driver-open")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "others can write to it")
	must.FileNotExists(t, s.path("reconcile-driver-open.ran"))
}

func TestAGroupOfNoneLaunchesNoDriver(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	none := "group \"none\" {\ncount = 0\n" + strings.Replace(witness("t", ""), "raw_exec", "exec", 1) + "}"
	s.write("job.hcl", oneGroup(none, witness("t", "")))
	s.start("run", "job.hcl")
	s.quiesce(theTask)
	must.Positive(t, s.driverPID("raw_exec"))
	must.Zero(t, s.driverPID("exec"))
}
