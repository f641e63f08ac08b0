package e2e

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

// verified is a batch task that prints its file, which the script must accept first.
func verified(driver, settings, script, more string) string {
	return oneGroup(`type = "batch"`, fmt.Sprintf(`task "t" {
  driver = %q
  %s
  config {
    command = "/bin/sh"
    args    = ["-c", "cat local/conf; echo $HOME $USER $LOGNAME"]
  }
  template {
    data        = "content\n"
    destination = "local/conf"
    verify {
      command = "sh"
      args    = ["-c", %q]
      timeout = "1m"
    }
  }
  %s
}`, driver, settings, script, more))
}

func TestVerifyHasTheTasksUserAndEnvironment(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can run a task as another user")
	}
	s := newSite(t)
	// It fails until the other template's variable is there, and that is no rejection.
	script := `test "$WORD" && echo $(id -u) $HOME $USER $WORD $(cat "$0") >local/saw`
	s.write("job.hcl", verified("raw_exec", "user = \"54321\"\nenv {\nLOGNAME = \"own\"\n}", script, `template {
  source      = "word"
  destination = "secrets/env"
  env         = true
}`))
	r := s.start("run", "job.hcl")
	r.expect("waits for", 1)
	s.write("word", "WORD=late")
	must.Eq(t, 0, r.wait())
	home := s.taskPath("j/g.0/t", "")
	must.Eq(t, "54321 "+home+" 54321 late content\n", s.read(s.taskPath("j/g.0/t", "local/saw")))
	must.StrContains(t, r.output(), home+" 54321 own")
	must.StrNotContains(t, r.output(), "rejected")
}

func TestVerifyUnderExecIsConfined(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("outside/file", "")
	must.NoError(t, os.Chmod(s.path("outside"), 0o777))
	script := fmt.Sprintf(`echo >%s; grep content "$0" >$HOME/saw`, s.path("outside/written"))
	s.write("job.hcl", verified("exec", "", script, ""))
	r := s.start("run", "job.hcl")
	s.eventually("the run ends or the kernel is refused", func() bool {
		return strings.Contains(r.output(), "cannot confine") || strings.Contains(r.output(), "exited")
	})
	if strings.Contains(r.output(), "cannot confine") {
		t.Skip("this kernel has no Landlock")
	}
	must.Eq(t, 0, r.wait())
	must.Eq(t, "content\n", s.read(s.taskPath("j/g.0/t", "saw")))
	must.FileNotExists(t, s.path("outside/written"))
}

func TestVerifyUnderDockerRunsInTheImageAsItsUser(t *testing.T) {
	t.Parallel()
	podman := servers.StartPodman(t)
	podman.AddImage(t, "localhost/with-user:1", "USER 1234")
	s := newSite(t)
	s.env = []string{"DOCKER_HOST=" + podman.Host}
	s.write("value", "one")
	s.write("job.hcl", oneGroup("", `task "t" {
  driver = "docker"
  config {
    image        = "localhost/with-user:1"
    network_mode = "host"
    command      = "sh"
    args         = ["-c", "trap exit TERM; sleep 600 & wait"]
    volumes      = ["local/value:/etc/value:ro"]
  }
`+s.valueFrom("value", `change_mode = "noop"
verify {
  command = "sh"
  args    = ["-c", "echo $(id -u) $0 $(cat $0); test $(cat $0) != bad"]
  timeout = "1m"
}`)+"\n}"))
	s.start("run", "job.hcl")
	s.awaitState(theTask, api.Running)
	s.write("value", "bad")
	s.awaitStale(theTask+"/template.local/value", "rejected the new content: exit status 1")
	must.Eq(t, "1234 /etc/value bad\n", s.read(s.taskPath(theTask, "secrets/.verify.log")))
	must.Eq(t, "one", s.read(s.taskPath(theTask, "local/value")))
	s.do("stop")
}

func TestVerifyEndsWithAnEngineThatIsKilled(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", verified("raw_exec", "", `setsid sleep 600 & echo $! >local/pid; wait`, ""))
	r := s.start("run", "job.hcl")
	var pid int
	s.eventually("verify runs", func() bool {
		pid, _ = strconv.Atoi(strings.TrimSpace(s.read(s.taskPath("j/g.0/t", "local/pid"))))
		return pid > 0
	})
	r.kill()
	s.eventually("its child is gone", func() bool { return !alive(pid) })
}

func TestVerifyWorksWithDriversOfTheRelease(t *testing.T) {
	t.Parallel()
	const builtin, plugin = "j/g.0/builtin", "j/g.0/plugin"
	s := newSite(t)
	// It accepts what is not "bad", and notes whether it is in the exec driver's sandbox.
	template := s.valueFrom("value", `change_mode = "noop"
verify {
  command = "/bin/sh"
  args    = ["-c", "grep NoNewPrivs /proc/self/status >local/saw; ! grep bad $0"]
}`)
	s.write("value", "one")
	s.write("job.hcl", oneGroup("", shellTask("builtin", "exec sleep 600", template)))
	old := s.startRelease("run", "job.hcl")
	pid := s.awaitState(builtin, api.Running).PID
	unconfined := s.read(s.taskPath(builtin, "local/saw"))
	old.kill()

	s.writeProgram("plugins/reconcile-driver-old", fmt.Sprintf("#!/bin/sh\nexec %q driver serve raw_exec\n", old.cmd.Path))
	must.NoError(t, os.Chmod(s.path("plugins"), 0o755))
	s.write("job.hcl", oneGroup("", shellTask("builtin", "exec sleep 600", template)+
		strings.Replace(shellTask("plugin", "exec sleep 600", template), `"raw_exec"`, `"old"`, 1)))
	s.write("value", "two")
	r := s.start("run", "--plugin-dir", "plugins", "job.hcl")
	for _, task := range []string{builtin, plugin} {
		s.eventually(task+" has the new content", func() bool {
			if strings.Contains(r.output(), "cannot confine") {
				t.Skip("this kernel has no Landlock")
			}
			return s.read(s.taskPath(task, "local/value")) == "two"
		})
	}
	must.Eq(t, unconfined, s.read(s.taskPath(builtin, "local/saw")))
	must.Eq(t, "NoNewPrivs:\t1\n", s.read(s.taskPath(plugin, "local/saw")))
	must.Eq(t, pid, s.status()[builtin].PID)

	s.write("value", "bad")
	for _, task := range []string{builtin, plugin} {
		s.awaitStale(task+"/template.local/value", "rejected the new content: exit status 1")
	}
}
