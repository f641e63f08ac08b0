package e2e

import (
	"encoding/json"
	"os"
	"runtime"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

// leaveRemains has the second instance of the group "g" and the task "gone" leave their job.
func leaveRemains(s *site, flags ...string) *run {
	s.t.Helper()
	s.write("job.hcl", oneGroup("", "count = 2\n"+witness("t", "")+witness("gone", "")))
	r := s.start(append([]string{"run", "job.hcl"}, flags...)...)
	for _, task := range []string{"j/g.0/t", "j/g.0/gone", "j/g.1/t", "j/g.1/gone"} {
		s.awaitNote(task, "start", "")
	}
	must.Eq(s.t, "nothing to remove\n", s.do("gc"))
	s.write("job.hcl", oneGroup("", witness("t", "")))
	s.do("reload", "--wait")
	s.eventually("both are forgotten", func() bool { return len(garbage(s)) == 2 })
	return r
}

func TestGCRemovesOnlyWhatNoJobHas(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	r := leaveRemains(s)
	s.write("outside/file", "kept")
	s.write(".reconcile/volumes/db/file", "kept")
	s.write(".reconcile/logs/nginx/access.log.1", "another program's")
	must.NoError(t, os.Mkdir(s.path(".reconcile/alloc/lost+found"), 0o700))
	must.NoError(t, os.Symlink(s.path("outside"), s.taskPath("j/g.1/t", "local/link")))
	must.Eq(t, []string{"j/g.0/gone", "j/g.1"}, garbage(s))
	must.DirExists(t, s.taskPath("j/g.1/t", ""))

	must.StrContains(t, s.do("gc"), "removed j/g.1")
	for _, path := range []string{"alloc/j/g.1", "alloc/j/g.0/gone", "logs/j/g.1", "logs/j/g.0/gone"} {
		must.DirNotExists(t, s.path(".reconcile/"+path))
	}
	must.Eq(t, "keptkept", s.read("outside/file")+s.read(".reconcile/volumes/db/file"))

	must.Eq(t, 0, r.interrupt())
	must.Eq(t, "nothing to remove\n", s.do("gc"))
	must.DirExists(t, s.taskPath("j/g.0/alloc", "data"))
	must.Len(t, 1, s.journal("j/g.0/t", "start"))
}

func TestGCAfterAKillNeverDescendsIntoAMount(t *testing.T) {
	t.Parallel()
	runtime.LockOSThread() // the namespace ends with this thread
	if err := syscall.Unshare(syscall.CLONE_NEWNS); err != nil {
		t.Skip("mounting needs root:", err)
	}
	must.NoError(t, syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""))
	s := newSite(t)
	leaveRemains(s).kill()
	s.write("volume/file", "kept")
	point := s.taskPath("j/g.1/t", "local/my data")
	must.NoError(t, os.Mkdir(point, 0o755))
	must.NoError(t, syscall.Mount(s.path("volume"), point, "", syscall.MS_BIND, ""))
	t.Cleanup(func() { _ = syscall.Unmount(point, syscall.MNT_DETACH) })

	s.refuses("kept j/g.1: a file system is mounted at "+point, "gc")
	must.Eq(t, "kept", s.read("volume/file"))
	must.DirNotExists(t, s.taskPath("j/g.0/gone", ""))
}

func TestGCKeepsAFolderThatWasMadeAVolume(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	leaveRemains(s, "--host-volume", "db=db")
	must.NoError(t, os.Symlink(s.taskPath("j/g.1/t", "local"), s.path("db")))
	s.write("db/file", "kept")
	s.refuses("kept j/g.1: the host volume db is in it", "gc")
	must.Eq(t, "kept", s.read("db/file"))

	must.NoError(t, os.MkdirAll(s.path(".reconcile/volumes"), 0o700))
	must.NoError(t, os.Rename(s.path("db"), s.path(".reconcile/volumes/own")))
	s.refuses("kept j/g.1: the host volume own is in it", "gc")
	must.Eq(t, "kept", s.read(".reconcile/volumes/own/file"))
}

func TestGCKeepsAGroupWhoseCountIsZero(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	r := leaveRemains(s)
	s.write("job.hcl", oneGroup("", "count = 0\n"+witness("t", "")))
	r.interrupt()
	s.do("run", "job.hcl")
	must.SliceEmpty(t, garbage(s))

	s.write("other.hcl", `job "other" {
  type = "batch"
  task "t" {
    driver = "raw_exec"
    config { command = "true" }
  }
}`)
	s.do("run", "other.hcl")
	must.SliceEmpty(t, garbage(s))
	s.do("run", "--prune", "other.hcl")
	must.Eq(t, []string{"j"}, garbage(s))
}

// garbage returns the addresses that gc would remove.
func garbage(s *site) (addresses []string) {
	s.t.Helper()
	var all []api.Garbage
	must.NoError(s.t, json.Unmarshal([]byte(s.do("gc", "--dry-run", "--json")), &all))
	for _, g := range all {
		addresses = append(addresses, g.Address)
	}
	return addresses
}
