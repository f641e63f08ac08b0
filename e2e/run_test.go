package e2e

import (
	"encoding/json"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

// theTask is the address of the task "t" in a job from oneGroup.
const theTask = "j/g.0/t"

func examplePath(t testing.TB, name string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("../examples/jobs", name))
	must.NoError(t, err)
	return path
}

func TestHelloRenewsEverythingAndStopsCleanly(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	r := s.start("run", examplePath(t, "hello.hcl"))
	r.expect("renewed demo/greeter/identity.api", 1)
	r.expect("rendered demo/greeter/template.secrets/hello.txt: identity.api renewed", 1)
	r.expect("signalled demo/greeter with SIGHUP: certificate.server renewed", 1)
	r.expect("demo/greeter | got SIGHUP", 2)

	must.Eq(t, 0, r.interrupt())
	must.SliceEmpty(t, s.processes())
	must.StrNotContains(t, r.output(), "\x1b")
	must.StrNotContains(t, strings.ToLower(r.output()), "warning")
	must.Eq(t, "*\n", s.read(".reconcile/.gitignore"))
}

func TestBatchJobEndsWithItsTasksStatus(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("ok.hcl", oneGroup(`type = "batch"`, shellTask("t", `echo ran >> local/runs; printf 'no newline'`, "")))
	must.StrContains(t, s.do("run", "ok.hcl"), "g/t | no newline")
	s.do("run", "ok.hcl")
	must.Eq(t, "ran\nran\n", s.read(s.taskPath(theTask, "local/runs")))

	s.write("bad.hcl", oneGroup(`type = "batch"`, shellTask("t", `exit 3`, "")))
	output, code := s.try("run", "bad.hcl")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "g/t failed: it exited with status 3")
	must.SliceEmpty(t, s.processes())
}

func TestTaskSeesItsOwnEnvironmentOnly(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.env = []string{"ENGINE_SECRET=canary", "TZ=UTC"}
	s.write("job.hcl", oneGroup(`type = "batch"`, `
network {
  port "http" {}
}
meta {
  colour = "blue"
}
task "t" {
  driver = "raw_exec"
  config {
    command = "/bin/sh"
    args    = ["-c", "env > local/env; echo \"$0\" > local/arg", "${FROM_TEMPLATE}:${NOMAD_PORT_http}"]
  }
  env {
    OWN = "${NOMAD_ALLOC_INDEX}"
  }
  identity {
    env = true
  }
  template {
    destination = "secrets/vars"
    env         = true
    data        = "FROM_TEMPLATE=\"a b\""
  }
}`))
	s.do("run", "job.hcl")
	env := s.read(s.taskPath(theTask, "local/env"))
	for _, want := range []string{"TZ=UTC\n", "OWN=0\n", "NOMAD_META_colour=blue\n", "FROM_TEMPLATE=a b\n", "NOMAD_TOKEN=ey", "NOMAD_TASK_DIR=" + s.taskPath(theTask, "local")} {
		must.StrContains(t, env, want)
	}
	must.StrNotContains(t, env, "canary")
	account, err := user.Current()
	must.NoError(t, err)
	must.StrContains(t, env, "HOME="+account.HomeDir+"\n") // the engine's own HOME is the site
	port, found := strings.CutPrefix(strings.TrimSpace(s.read(s.taskPath(theTask, "local/arg"))), "a b:")
	must.True(t, found)
	must.StrContains(t, env, "NOMAD_PORT_http="+port+"\n")
}

func TestLifecycleOrdersStartsAndStops(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	hook := func(name string, sidecar bool) string {
		return "lifecycle {\nhook = \"" + name + "\"\nsidecar = " + strconv.FormatBool(sidecar) + "\n}"
	}
	note := func(word string) string { return "echo " + word + " >> ../alloc/order; " }
	serve := func(name string) string {
		return "trap '" + note(name+"-stop") + "exit 0' TERM; touch ../alloc/" + name + "; while :; do sleep 5 & wait $!; done"
	}
	s.write("job.hcl", oneGroup("",
		shellTask("init", note("init"), hook("prestart", false))+
			shellTask("side", serve("side"), hook("prestart", true))+
			shellTask("main", note("main")+serve("main"), "")+
			shellTask("post", "touch ../alloc/post", hook("poststart", false))+
			shellTask("last", "grep -q main-stop ../alloc/order && touch ../alloc/last", hook("poststop", false))))
	r := s.start("run", "job.hcl")
	for _, name := range []string{"side", "main", "post"} {
		s.eventually(name+" is up", func() bool {
			_, err := os.Stat(s.taskPath("j/g.0/alloc", name))
			return err == nil
		})
	}
	s.awaitState("j/g.0/post", api.Exited)
	must.Eq(t, api.Pending, s.status()["j/g.0/last"].State)

	s.do("stop")
	must.Eq(t, 0, r.wait())
	must.Eq(t, "init\nmain\nmain-stop\nside-stop\n", s.read(s.taskPath("j/g.0/alloc", "order")))
	must.FileExists(t, s.taskPath("j/g.0/alloc", "last"))
	must.Less(t, strings.Index(r.output(), "started g/post"), strings.Index(r.output(), "started g/main"))
}

func TestLeaderEndingStopsItsGroup(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup(`type = "batch"`,
		shellTask("lead", "until [ -e ../alloc/up ]; do sleep 0.05; done", "leader = true")+
			shellTask("other", "touch ../alloc/up; exec sleep 600", "")))
	must.StrContains(t, s.do("run", "job.hcl"), "stopped g/other: its leader ended")
}

func TestRestartBlockGivesUpAfterItsAttempts(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", shellTask("t", "echo x >> local/runs; exit 1", "restart {\nattempts = 2\ndelay = \"50ms\"\ninterval = \"10m\"\nmode = \"fail\"\n}")))
	_, code := s.try("run", "job.hcl")
	must.Eq(t, 1, code)
	must.Eq(t, "x\nx\nx\n", s.read(s.taskPath(theTask, "local/runs")))
}

func TestStopEndsChildrenThatLeftTheProcessGroup(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", shellTask("t",
		`trap '' TERM; setsid sh -c 'echo $$ > local/child; exec sleep 600' & while :; do sleep 5; done`, `kill_timeout = "200ms"`)))
	first := s.start("run", "job.hcl")
	s.eventually("the child runs", func() bool { return strings.HasSuffix(s.read(s.taskPath(theTask, "local/child")), "\n") })
	child, err := strconv.Atoi(strings.TrimSpace(s.read(s.taskPath(theTask, "local/child"))))
	must.NoError(t, err)

	// The task is older than the engine that stops it.
	first.kill()
	second := s.start("run", "job.hcl")
	s.awaitState(theTask, api.Running)
	stop := s.start("stop")
	second.expect("stopped g/t", 1)
	must.False(t, alive(child))
	must.Eq(t, 0, stop.wait())
	must.Eq(t, 0, second.wait())
	must.SliceEmpty(t, s.processes())
}

func TestSecondInterruptKillsTheTasks(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", shellTask("t", `trap 'echo not yet' TERM; echo up; while :; do sleep 5 & wait $!; done`, `kill_timeout = "10m"`)))
	r := s.start("run", "job.hcl")
	r.expect("| up", 1)
	r.signal(syscall.SIGINT)
	r.expect("| not yet", 1)
	must.Eq(t, 0, r.interrupt())
	must.SliceEmpty(t, s.processes())
}

func TestTaskWaitsForItsInputsAndNamesWhatIsMissing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	blocks := s.valueFrom("not/there/yet", `change_mode = "noop"`) + `input_timeout = "300ms"`
	s.write("batch.hcl", oneGroup(`type = "batch"`, witness("t", blocks)))
	output, code := s.try("run", "batch.hcl")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "after 300ms it still lacks template.local/value, which needs file "+s.path("not/there/yet")+" (absent)")

	s.write("service.hcl", oneGroup("", witness("t", blocks)))
	s.start("run", "service.hcl")
	waiting := s.awaitState(theTask, api.Failed)
	must.Eq(t, []string{theTask + "/template.local/value"}, waiting.WaitingFor)
	must.SliceEmpty(t, s.journal(theTask, ""))

	s.write("not/there/yet", "here")
	must.Eq(t, 1, s.awaitNote(theTask, "start", "here"))
}

func TestJobWithLiveTasksIsDroppedOnlyWithPrune(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("j.hcl", oneGroup("", witness("t", "identity {\nfile = true\n}")))
	s.write("other.hcl", strings.Replace(oneGroup(`type = "batch"`, shellTask("t", "true", "")), `job "j"`, `job "other"`, 1))
	r := s.start("run", "--keep-tasks", "j.hcl")
	s.awaitNote(theTask, "start", "")
	pid := s.awaitState(theTask, api.Running).PID
	must.Eq(t, 0, r.interrupt())

	output, code := s.try("run", "other.hcl")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "job j has tasks running")
	must.True(t, alive(pid))

	s.do("run", "other.hcl", "-prune")
	must.False(t, alive(pid))
	must.SliceLen(t, 1, s.journal(theTask, "TERM"))
	must.FileNotExists(t, s.taskPath(theTask, "secrets/nomad_token"))
	must.SliceEmpty(t, s.processes())
}

func TestJSONLogsAreOneObjectALine(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup(`type = "batch"`, shellTask("t", `printf 'a "quote" \033[2J\n'`, "")))
	var messages []string
	for line := range strings.Lines(s.do("run", "--log-json", "job.hcl")) {
		var entry struct {
			Message string `json:"@message"`
		}
		must.NoError(t, json.Unmarshal([]byte(line), &entry), must.Sprint(line))
		messages = append(messages, entry.Message)
	}
	must.SliceContains(t, messages, "a \"quote\" \x1b[2J")
	must.StrContains(t, s.do("run", "job.hcl"), `g/t | a "quote" \x1b[2J`)
}

func TestNewRunDoesNotStartOnWhatTheLastOneLeft(t *testing.T) {
	t.Parallel()
	template := func(from string) string {
		return "template {\ndestination = \"local/value\"\nchange_mode = \"noop\"\n" + from + "\n}"
	}
	for name, c := range map[string]struct{ job, before, after string }{
		"source is missing": {"", template(`data = "old"`), template(`source = "missing.tpl"`)},
		"input is deleted":  {"", template(`data = "{{ file \"SITE/input\" }}"`), template(`data = "{{ file \"SITE/input\" }}"`)},
		"signer is broken":  {"signer \"own\" {\ncert_file = \"job.hcl\"\nkey_file = \"job.hcl\"\n}", `certificate "c" {}`, "certificate \"c\" {\nsigner = \"own\"\n}"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			job := func(jobBlocks, blocks string) string {
				return oneGroup("type = \"batch\"\n"+jobBlocks, shellTask("t", "echo ran >> local/runs", strings.ReplaceAll(blocks, "SITE", s.dir)))
			}
			s.write("input", "old")
			s.write("job.hcl", job("", c.before))
			s.do("run", "job.hcl")
			must.NoError(t, os.Remove(s.path("input")))
			s.write("job.hcl", job(c.job, c.after+"\ninput_timeout = \"200ms\""))
			output, code := s.try("run", "job.hcl")
			must.Eq(t, 1, code)
			must.StrContains(t, output, "it still lacks")
			must.Eq(t, "ran\n", s.read(s.taskPath(theTask, "local/runs")))
		})
	}
}

func TestRemovedTaskKeepsItsFilesAndItsVoiceUntilItHasStopped(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	script := `trap 'sleep 0.3; ls secrets/c/tls.key; exit 0' TERM; echo up; while :; do sleep 5 & wait $!; done`
	stays := "group \"stays\" {\n" + witness("t", "") + "}"
	s.write("job.hcl", oneGroup(stays, "count = 4\n"+shellTask("t", script, `certificate "c" {}`)))
	r := s.start("run", "job.hcl")
	r.expect("| up", 4)
	s.write("job.hcl", "job \"j\" {\n"+stays+"\n}")
	s.do("reload")
	r.expect("| secrets/c/tls.key", 4)
	r.expect("removed j/g.", 4)
}

func TestReaderThatHasStalledDoesNotKeepTheEngine(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", shellTask("t", "seq 100000; touch local/written; exec sleep 600", "")))
	s.write("stall.sh", `mkfifo pipe; exec 3<>pipe; exec "$1" run job.hcl >&3`)
	cmd := s.command()
	cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "stall.sh", binary}
	r := s.startCommand(cmd)
	s.eventually("the pipe is full", func() bool {
		_, err := os.Stat(s.taskPath(theTask, "local/written"))
		return err == nil
	})
	must.Eq(t, 0, r.interrupt())
}
