package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

// tmpfs returns a folder in memory, for --secrets-dir.
func (s *site) tmpfs() string {
	dir, err := os.MkdirTemp("/dev/shm", "site")
	must.NoError(s.t, err)
	s.t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func confined(task string) string { return strings.Replace(task, `"raw_exec"`, `"exec"`, 1) }

func needMounts(t *testing.T) {
	if os.Geteuid() != 0 || exec.Command("unshare", "--mount", "true").Run() != nil {
		t.Skip("this needs root, with the right to mount")
	}
}

const secretValue = `
template {
  data        = "{{ with nomadVar \"app\" }}{{ .value }}{{ end }}"
  destination = "secrets/value"
  change_mode = "noop"
}
certificate "c" { change_mode = "restart" }
`

func TestSecretsDirComesAndGoesUnderRunningTasks(t *testing.T) {
	t.Parallel()
	needMounts(t)
	s := newSite(t)
	memory, tasks := s.tmpfs(), []string{"j/g.0/raw", "j/g.0/boxed"}
	raw := sleeper("raw", secretValue+"spiffe {}")
	s.write("job.hcl", oneGroup("", raw+confined(sleeper("boxed", secretValue))))
	s.do("var", "put", "app", "value=first")
	inMemory := func() []string {
		found, err := filepath.Glob(memory + "/*/*/secrets/value")
		must.NoError(t, err)
		return found
	}
	// state returns what must not change, once each task reads a new value.
	state := func(value string) (pids []int, keys string) {
		s.awaitEngine()
		s.do("var", "put", "app", "value="+value)
		for _, task := range tasks {
			s.eventually(task+" reads "+value, func() bool {
				got, _ := s.try("exec", task, "--", "cat", "secrets/value")
				return got == value
			})
			pids, keys = append(pids, s.status()[task].PID), keys+s.do("exec", task, "--", "cat", "secrets/c/tls.key")
		}
		must.Eq(t, value, s.do("exec", "boxed", "--", "cat", "/secrets/value"))
		s.x509Context(tasks[0])
		return pids, keys
	}
	restart := func(r *run, flags ...string) *run {
		r.kill()
		return s.start(append(append([]string{"run"}, flags...), "job.hcl")...)
	}

	r := s.start("run", "job.hcl")
	pids, keys := state("a")
	s.do("exec", "boxed", "--", "sh", "-c", "echo own >/secrets/own")
	for i, flags := range [][]string{{"--secrets-dir", memory}, nil} {
		r = restart(r, flags...)
		samePIDs, _ := state("b")
		must.Eq(t, pids, samePIDs)
		must.Len(t, 2*i, inMemory())

		s.do("restart", "--wait", "j")
		var sameKeys string
		pids, sameKeys = state("c")
		must.Eq(t, keys, sameKeys)
		must.Len(t, 2-2*i, inMemory())
		must.Eq(t, "own\n", s.do("exec", "boxed", "--", "cat", "/secrets/own"))
	}

	r = restart(r, "--secrets-dir", memory)
	state("d")
	s.do("restart", "--wait", "j")
	r.kill()
	for _, pid := range s.processes() {
		_ = syscall.Kill(pid, syscall.SIGKILL) // as a reboot would
	}
	must.NoError(t, os.RemoveAll(memory))
	restart(r, "--secrets-dir", memory)
	_, sameKeys := state("e")
	must.Eq(t, keys, sameKeys)
	must.Len(t, 2, inMemory())

	s.write("job.hcl", oneGroup("", raw))
	s.do("reload", "--wait")
	s.eventually("the removed task's folder is gone", func() bool {
		folders, _ := filepath.Glob(memory + "/*/*")
		return len(folders) == 1
	})
}

func TestAContainerHasItsSecretsFromMemory(t *testing.T) {
	t.Parallel()
	podman := servers.StartPodman(t)
	s := newSite(t)
	s.env = []string{"DOCKER_HOST=" + podman.Host}
	memory := s.tmpfs()
	s.write("job.hcl", oneGroup("", fmt.Sprintf(`task "t" {
  driver       = "docker"
  user         = "app"
  kill_timeout = "0s"
  config {
    image        = %q
    network_mode = "host"
    command      = "sh"
    args         = ["-c", "while :; do cat /secrets/a/value /folder/value /file >/local/next; mv /local/next /local/seen; sleep 0.1; done"]
    volumes      = ["secrets/a:/folder", "secrets/a/value:/file"]
  }
  template {
    data        = "{{ with nomadVar \"app\" }}{{ .value }}{{ end }}"
    destination = "secrets/a/value"
    change_mode = "noop"
    verify { command = "cat" }
  }
}`, servers.PodmanImage)))
	s.do("var", "put", "app", "value=a")
	r := s.start("run", "--secrets-dir", memory, "job.hcl")
	s.awaitEngine()
	for _, value := range []string{"a", "b"} {
		s.do("var", "put", "app", "value="+value)
		s.eventually("it reads "+value, func() bool { return s.read(s.taskPath(theTask, "local/seen")) == strings.Repeat(value, 3) })
	}
	r.interrupt()
	left, err := filepath.Glob(memory + "/*/*/*")
	must.NoError(t, err)
	must.Len(t, 2, left)
	must.Eq(t, "record", filepath.Base(left[0]))
	must.Eq(t, "b", s.read(left[1]+"/a/value"))
}

func TestGCDeletesTheSecretsOfAJobThatIsGone(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	memory := s.tmpfs()
	s.write("job.hcl", oneGroup(`type = "batch"`, shellTask("t", "echo own >secrets/own", "")))
	s.do("run", "--secrets-dir", memory, "job.hcl")
	must.Eq(t, "own\n", s.read(s.taskPath(theTask, "secrets/own")))
	must.NoError(t, os.Remove(s.path(".reconcile/store.db")))
	s.write("job.hcl", strings.Replace(oneGroup(`type = "batch"`, shellTask("t", "true", "")), `"j"`, `"other"`, 1))
	s.do("run", "job.hcl")

	s.do("gc")
	left, err := filepath.Glob(memory + "/*/*")
	must.NoError(t, err)
	must.SliceEmpty(t, left)
}

func TestSecretsWaitForTheReleasesExecDriverToGo(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	memory := s.tmpfs()
	const script = "cat secrets/value >>local/seen; exec sleep 3600"
	s.write("job.hcl", oneGroup("", confined(sleeper("keeper", ""))+confined(shellTask("t", script, secretValue))))
	s.do("var", "put", "app", "value=x")
	r := s.startRelease("run", "job.hcl")
	reads := func(want string) {
		s.eventually("the task has read "+want, func() bool { return s.read(s.taskPath(theTask, "local/seen")) == want })
	}
	reads("x")
	s.awaitState("j/g.0/keeper", api.Running)
	r.kill()

	r = s.start("run", "--secrets-dir", memory, "job.hcl")
	s.awaitState(theTask, api.Running)
	s.do("restart", theTask)
	reads("xx")
	r.expect("secrets stay in the data directory", 1)

	s.killProcess(s.driverPID("exec"))
	s.do("restart", theTask)
	reads("xxx")
	target, err := os.Readlink(s.taskPath(theTask, "secrets"))
	must.NoError(t, err)
	must.StrHasPrefix(t, memory, target)
}

func TestAnExecTaskKeepsItsDataInAVolume(t *testing.T) {
	t.Parallel()
	needMounts(t)
	s := newSite(t)
	s.write("www/page", "hello\n")
	s.write("job.hcl", oneGroup(`type = "batch"`, `
volume "data" { source = "data" }
volume "www" {
  source    = "www"
  read_only = true
}
`+confined(shellTask("t", "cat /srv/www/page >>/var/lib/reconcile-e2e/all && ! touch /srv/www/page", `
user = "root"
volume_mount {
  volume      = "data"
  destination = "/var/lib/reconcile-e2e"
}
volume_mount {
  volume      = "www"
  destination = "/srv/www"
}`))))
	for range 2 {
		s.do("run", "--host-volume", "www=www", "job.hcl")
	}
	must.Eq(t, "hello\nhello\n", s.read(".reconcile/volumes/data/all"))
	must.DirNotExists(t, "/var/lib/reconcile-e2e")
}

func TestGCAfterAKillKeepsAVolumeThatAnExecTaskHadInItsFolder(t *testing.T) {
	t.Parallel()
	needMounts(t)
	s := newSite(t)
	keeper := sleeper("keeper", "")
	s.write("job.hcl", oneGroup("", `volume "data" { source = "data" }
`+keeper+confined(shellTask("t", "echo kept >local/data/file; exec sleep 3600", `
volume_mount {
  volume      = "data"
  destination = "local/data"
}`))))
	r := s.start("run", "job.hcl")
	s.eventually("the task has written", func() bool { return s.read(".reconcile/volumes/data/file") == "kept\n" })
	r.kill()
	s.killProcess(s.driverPID("exec"))

	s.write("job.hcl", oneGroup("", keeper))
	s.start("run", "job.hcl")
	s.awaitEngine()
	s.eventually("gc has removed its folder", func() bool {
		s.try("gc")
		_, err := os.Stat(s.taskPath(theTask, ""))
		return err != nil
	})
	must.Eq(t, "kept\n", s.read(".reconcile/volumes/data/file"))
}

func TestATaskOverItsMemoryIsKilledUnlessRunSaysThatLimitsAreOff(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup(`type = "batch"`, shellTask("t", "dd if=/dev/zero of=/dev/null bs=64M count=1", "resources { memory = 16 }")))
	s.do("run", "--no-limits", "job.hcl")
	r := s.start("run", "job.hcl")
	if r.wait() == 0 {
		must.StrContains(t, r.output(), "resources are not enforced")
	} else {
		must.StrContains(t, r.output(), "out of memory")
	}
}
