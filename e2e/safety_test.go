package e2e

import (
	"bytes"
	"encoding/base64"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	bolt "go.etcd.io/bbolt"

	"github.com/reconcile/reconcile/engine/api"
)

func TestBadInputGetsOneClearErrorAndChangesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup(`type = "batch"`, shellTask("t", "true", "identity {}")))
	s.do("run", "job.hcl")
	s.write("junk.hcl", "\x7fELF\x02\x01\x00\x00\xff\xfe\x00")
	s.write("wrong.key", base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{1}, 32)))
	s.write("short.key", "c2hvcnQ=")
	s.write("file", "")
	must.NoError(t, os.Mkdir(s.path("empty"), 0o755))

	copyStore := func(dir string) string {
		must.NoError(t, os.Mkdir(s.path(dir), 0o755))
		must.NoError(t, os.WriteFile(s.path(dir+"/store.db"), []byte(s.read(".reconcile/store.db")), 0o600))
		return s.path(dir + "/store.db")
	}
	copyStore("keyless")
	db, err := bolt.Open(copyStore("newer"), 0o600, nil)
	must.NoError(t, err)
	must.NoError(t, db.Update(func(tx *bolt.Tx) error {
		return tx.Bucket([]byte("records")).Put([]byte("meta/format"), []byte("999"))
	}))
	must.NoError(t, db.Close())
	s.write("newer/key", s.read(".reconcile/key"))

	stores := func() string {
		return s.read(".reconcile/store.db") + s.read("keyless/store.db") + s.read("newer/store.db")
	}
	before := stores()
	for args, want := range map[string]string{
		"missing.hcl":                  "missing.hcl",
		"empty":                        "empty",
		"junk.hcl":                     "junk.hcl",
		"job.hcl --key-file wrong.key": "the key does not open the store",
		"job.hcl --key-file short.key": "must hold 32 random bytes in base64",
		"job.hcl --key-file none.key":  "none.key: no such file",
		"job.hcl --data-dir keyless":   "pass the --key-file that it was made with",
		"job.hcl --data-dir newer":     "the store has format 999",
		"job.hcl --data-dir file/sub":  "not a directory",
	} {
		output, code := s.try(append([]string{"run"}, strings.Fields(args)...)...)
		must.Eq(t, 1, code, must.Sprint(args))
		must.StrContains(t, output, want)
		must.LessEq(t, 4, strings.Count(output, "\n"), must.Sprint(output))
		must.True(t, before == stores(), must.Sprint(args, " changed a store"))
	}
	must.FileNotExists(t, s.path("keyless/key"))

	for _, args := range []string{"run", "run --no-such-flag job.hcl", "frobnicate", "signal t", "run --log-level loud job.hcl"} {
		output, code := s.try(strings.Fields(args)...)
		must.Eq(t, 2, code, must.Sprint(args, ": ", output))
	}
}

func TestCommandThatDoesNotExistFailsABatchRun(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup(`type = "batch"`, "task \"t\" {\ndriver = \"raw_exec\"\nconfig {\ncommand = \"no-such-program\"\n}\n}"))
	output, code := s.try("run", "job.hcl")
	must.Eq(t, 1, code)
	must.Eq(t, 1, strings.Count(output, "no-such-program"), must.Sprint(output))
	must.SliceEmpty(t, s.processes())
}

func TestServiceWhoseProgramComesLateIsStarted(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", "task \"t\" {\ndriver = \"raw_exec\"\nconfig {\ncommand = \""+s.path("sleep")+"\"\nargs = [\"600\"]\n}\n}"))
	s.start("run", "job.hcl")
	must.Eq(t, "start_refused", s.awaitState(theTask, api.Failed).Reason)
	must.NoError(t, os.Symlink("/bin/sleep", s.path("sleep")))
	s.awaitState(theTask, api.Running)
}

func TestSecondEngineExitsAndNamesTheFirst(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("t", "")))
	first := s.start("run", "job.hcl")
	s.awaitState(theTask, api.Running)
	output, code := s.try("run", "job.hcl")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "in use by another reconcile (pid "+strconv.Itoa(first.cmd.Process.Pid)+"); stop that one")
	must.StrNotContains(t, output, "waiting")
	s.quiesce(theTask)
	must.SliceLen(t, 1, s.journal(theTask, "start"))
}

func TestRunWaitsForACommandThatHasTheDataDirectory(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("t", "")))
	s.do("var", "put", "app", "k=v")
	lock, err := os.Open(s.path(".reconcile/lock"))
	must.NoError(t, err)
	defer lock.Close()
	must.NoError(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX)) // as a command does whose disk is slow

	const waits = "waiting for another reconcile"
	for _, stop := range []syscall.Signal{syscall.SIGINT, syscall.SIGUSR1} {
		began := time.Now()
		r := s.start("run", "job.hcl")
		r.expect(waits, 1)
		r.signal(stop)
		must.Eq(t, 1, r.wait())
		must.StrContains(t, r.output(), "in use by another reconcile")
		must.Less(t, 15*time.Second, time.Since(began), must.Sprint("it waited until its patience ran out"))
	}

	s.start("run", "job.hcl").expect(waits, 1)
	must.NoError(t, lock.Close())
	s.awaitState(theTask, api.Running)
}

func TestSecretsAppearInNoOutputAndNotInTheStore(t *testing.T) {
	t.Parallel()
	const canary = "canary-5f1e9d"
	s := newSite(t)
	s.write("input", canary)
	s.write("job.hcl", oneGroup("", witness("t", s.valueFrom("input", `change_mode = "signal"`)+`
identity {
  file = true
}
certificate "c" {}
env {
  PASSWORD = "`+canary+`"
}`)+shellTask("broken", "true", `
input_timeout = "100ms"
template {
  destination = "secrets/number"
  change_mode = "noop"
  data        = "{{ file \"`+s.path("input")+`\" | parseInt }}"
}`)))
	r := s.start("run", "--log-level", "trace", "job.hcl")
	s.awaitState("j/g.0/broken", api.Failed)
	s.quiesce(theTask)
	s.write("input", canary+"2")
	s.awaitNote(theTask, "HUP", canary+"2")

	key := strings.Split(s.read(s.taskPath(theTask, "secrets/c/tls.key")), "\n")[2]
	token := s.read(s.taskPath(theTask, "secrets/nomad_token"))
	shown := s.do("status") + s.do("status", "--json")
	must.Eq(t, 0, r.interrupt())
	shown += r.output() + s.read(".reconcile/store.db")
	for _, secret := range []string{canary, key, token} {
		must.False(t, strings.Contains(shown, secret), must.Sprint("found ", secret))
		must.False(t, strings.Contains(shown, base64.StdEncoding.EncodeToString([]byte(secret))[:12]))
	}
}

func TestWhatATaskLeavesInItsDirectoryReachesNothingOutside(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("outside/value", "untouched")
	s.write("input", "one")
	s.write("job.hcl", oneGroup("", witness("t", s.valueFrom("input", `change_mode = "signal"`)+`
identity {
  file = true
}
template {
  destination = "local/copy"
  data        = "{{ file \"tmp/mine\" }}"
  change_mode = "noop"
}`)))
	s.write(".reconcile/alloc/"+theTask+"/tmp/mine", "the task's own")
	s.start("run", "job.hcl")
	s.quiesce(theTask)
	plant := func(name string, create func(path string) error) {
		must.NoError(t, create(s.path("planted")))
		must.NoError(t, os.Rename(s.path("planted"), s.taskPath(theTask, name)))
	}
	link := func(path string) error { return os.Symlink(s.path("outside/value"), path) }
	fifo := func(path string) error { return syscall.Mkfifo(path, 0o644) }

	for i, create := range []func(string) error{link, fifo} {
		plant("local/value", create)
		plant("secrets/nomad_token", create)
		plant("tmp/mine", create)
		s.await(theTask+"/template.local/copy", "reports it", func(r api.Resource) bool { return r.Error != "" })
		value := "change " + strconv.Itoa(i)
		s.eventually("the files are put back", func() bool {
			v, err1 := os.Lstat(s.taskPath(theTask, "local/value"))
			token, err2 := os.Lstat(s.taskPath(theTask, "secrets/nomad_token"))
			return err1 == nil && err2 == nil && v.Mode().IsRegular() && token.Mode().IsRegular()
		})
		s.write("input", value)
		s.awaitNote(theTask, "HUP", value)
		must.Eq(t, "untouched", s.read("outside/value"))
		must.Eq(t, "the task's own", s.read(s.taskPath(theTask, "local/copy")))
	}
}

func TestTemplateCannotReadTheDataDirectory(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("job.hcl", oneGroup("", witness("t", s.valueFrom(".reconcile/key", `change_mode = "noop"`))))
	output, code := s.try("run", "job.hcl")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "access denied")
	must.FileNotExists(t, s.taskPath(theTask, "local/value"))
}

func TestSecretsBelongToTheTasksUser(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("running a task as another user needs root")
	}
	s := newSite(t)
	s.write("job.hcl", oneGroup(`type = "batch"`, shellTask("t",
		"cat secrets/nomad_token secrets/c/tls.key >/dev/null && stat -Lc '%U %a' secrets/nomad_token secrets/c/tls.key > local/modes",
		"user = \"nobody\"\nidentity {\nfile = true\n}\ncertificate \"c\" {}")))
	s.do("run", "job.hcl")
	must.Eq(t, "nobody 600\nnobody 600\n", s.read(s.taskPath(theTask, "local/modes")))
}
