package e2e

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
	bolt "go.etcd.io/bbolt"

	"github.com/reconcile/reconcile/engine/api"
)

const (
	faultSignalled = "j/g.0/signalled"
	faultRestarted = "j/g.0/restarted"
)

// faultSite runs two tasks on the file "value": one is signalled for it, and one restarted.
type faultSite struct {
	*site
	pids  map[string]int
	roots string
}

func (s *faultSite) begin() *run {
	s.t.Helper()
	const held = `
certificate "c" {
  dns_names = ["localhost"]
  change_mode = "restart"
}
identity {
  file = true
  change_mode = "restart"
}
`
	s.write("value", "one")
	s.write("job.hcl", oneGroup("", "network {\n port \"p\" {}\n}\n"+
		witness("signalled", s.valueFrom("value", `change_mode = "signal"`))+
		witness("restarted", held+s.valueFrom("value", `change_mode = "restart"`))))
	r := s.start("run", "--keep-tasks", "job.hcl")
	s.pids = map[string]int{}
	for _, task := range []string{faultSignalled, faultRestarted} {
		s.pids[task] = s.awaitState(task, api.Running).PID
		s.awaitNote(task, "start", "one")
	}
	s.roots = s.read(s.taskPath(faultRestarted, "secrets/c/ca.crt"))
	return r
}

// undisturbed checks that both tasks are the processes that they were, on the files that they had.
func (s *faultSite) undisturbed() {
	s.t.Helper()
	for task, pid := range s.pids {
		must.Eq(s.t, pid, s.awaitState(task, api.Running).PID)
		must.True(s.t, alive(pid))
		must.Eq(s.t, "one", s.read(s.taskPath(task, "local/value")))
		must.Len(s.t, 1, s.journal(task, ""))
	}
}

// healed waits for both tasks to be given the value "two".
func (s *faultSite) healed() {
	s.t.Helper()
	must.Eq(s.t, 1, s.awaitNote(faultSignalled, "HUP", "two"))
	must.Eq(s.t, 2, s.awaitNote(faultRestarted, "start", "two"))
	must.Eq(s.t, s.pids[faultSignalled], s.status()[faultSignalled].PID)
	must.Eq(s.t, s.roots, s.read(s.taskPath(faultRestarted, "secrets/c/ca.crt")))
	s.eventually("all is well", func() bool {
		_, code := s.try("status", "--check")
		return code == 0
	})
}

// newFaultDisk gives the data directory a small disk, which only this test and its
// children see: the thread has a mount namespace of its own, and ends with the test.
func newFaultDisk(t *testing.T) *faultSite {
	t.Helper()
	runtime.LockOSThread()
	if err := syscall.Unshare(syscall.CLONE_NEWNS); err != nil {
		t.Skip("mounting a disk needs root:", err)
	}
	must.NoError(t, syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""))
	s := &faultSite{site: newSite(t)}
	disk := s.path(".reconcile")
	must.NoError(t, os.Mkdir(disk, 0o711))
	must.NoError(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=4m,mode=711"))
	t.Cleanup(func() {
		_ = syscall.Unmount(disk, syscall.MNT_DETACH) // what freeze put over it, if anything
		_ = syscall.Unmount(disk, syscall.MNT_DETACH)
	})
	return s
}

func (s *faultSite) fill() (undo func()) {
	ballast := s.path(".reconcile/ballast")
	must.ErrorIs(s.t, os.WriteFile(ballast, make([]byte, 5<<20), 0o600), syscall.ENOSPC)
	return func() { must.NoError(s.t, os.Remove(ballast)) }
}

// freeze mounts over the disk, as the kernel does not remount one with files open.
func (s *faultSite) freeze() (undo func()) {
	disk := s.path(".reconcile")
	must.NoError(s.t, syscall.Mount(disk, disk, "", syscall.MS_BIND, ""))
	must.NoError(s.t, syscall.Mount("", disk, "", syscall.MS_BIND|syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
	return func() { must.NoError(s.t, syscall.Mount("", disk, "", syscall.MS_BIND|syscall.MS_REMOUNT, "")) }
}

func TestDiskThatTakesNoWriteStopsNoTaskIsReportedAndHeals(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fault   func(*faultSite) func()
		cause   string
		atStart bool
	}{
		"full":               {(*faultSite).fill, "no space left on device", false},
		"full at start":      {(*faultSite).fill, "no space left on device", true},
		"read-only":          {(*faultSite).freeze, "read-only file system", false},
		"read-only at start": {(*faultSite).freeze, "read-only file system", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newFaultDisk(t)
			r := s.begin()
			undo := c.fault(s)
			if c.atStart {
				r.kill()
				r = s.start("run", "--keep-tasks", "job.hcl")
				r.expect("restored g/", 2)
			}
			must.StrContains(t, s.awaitState("data_dir", api.Failed).Error, c.cause)

			s.write("value", "two")
			for task := range s.pids {
				s.awaitStale(task+"/template.local/value", c.cause)
			}
			output, code := s.try("status", "--check")
			must.Eq(t, 1, code)
			must.StrContains(t, output, c.cause)
			must.StrContains(t, s.do("events", "signalled"), c.cause)
			s.undisturbed()

			undo()
			s.healed()
			s.eventually("the engine takes commands", func() bool {
				_, code := s.try("stop")
				return code == 0
			})
			must.Eq(t, 0, r.wait())
			must.StrContains(t, s.do("events"), c.cause, must.Sprint("events from during the fault were saved after it"))
		})
	}
}

func TestRestartIsNotBegunOnADiskThatCouldNotStartTheTaskAgain(t *testing.T) {
	t.Parallel()
	s := newFaultDisk(t)
	s.begin()
	// Commits leave free pages in the store, which then takes a record on a full disk.
	for range 5 {
		s.do("var", "put", "padding", "k="+strings.Repeat("x", 30_000))
	}
	s.do("var", "delete", "padding")
	undo := s.fill()

	output, code := s.try("restart", "restarted")
	must.Eq(t, 1, code, must.Sprint(output))
	must.StrContains(t, output, "no space left on device")
	s.undisturbed()

	undo()
	s.do("restart", "restarted")
	s.eventually("it starts again", func() bool { return len(s.journal(faultRestarted, "start")) == 2 })
}

// damage cuts in half the values whose keys match, in the given buckets of the
// store, and returns those keys.
func (s *faultSite) damage(match func(key string) bool, buckets ...string) (keys []string) {
	db, err := bolt.Open(s.path(".reconcile/store.db"), 0o600, nil)
	must.NoError(s.t, err)
	defer db.Close()
	must.NoError(s.t, db.Update(func(tx *bolt.Tx) error {
		for _, name := range buckets {
			b, halves := tx.Bucket([]byte(name)), map[string]string{}
			keys = nil
			must.NoError(s.t, b.ForEach(func(k, v []byte) error {
				if match(string(k)) {
					keys, halves[string(k)] = append(keys, string(k)), string(v[:len(v)/2])
				}
				return nil
			}))
			for k, v := range halves {
				must.NoError(s.t, b.Put([]byte(k), []byte(v)))
			}
		}
		return nil
	}))
	must.SliceNotEmpty(s.t, keys)
	return keys
}

func TestDamagedRecordOfEveryKindIsNamedAndMendedAndDisturbsNoTask(t *testing.T) {
	t.Parallel()
	s := &faultSite{site: newSite(t)}
	r := s.begin()
	s.do("var", "put", "kept", "k=treasure")
	must.Eq(t, 0, r.interrupt())

	// The index of processes is all in its keys, and its values are never read.
	keys := s.damage(func(key string) bool { return !strings.HasPrefix(key, "process/") }, "records")
	r = s.start("run", "--keep-tasks", "job.hcl")
	for _, key := range keys {
		r.expect(`damaged record "`+key+`"`, 1)
	}
	s.undisturbed()
	must.StrContains(t, s.do("var", "get", "kept"), "treasure")
	must.Eq(t, 0, r.interrupt())

	r = s.start("run", "--keep-tasks", "job.hcl")
	s.undisturbed()
	s.write("value", "two")
	s.healed()
	must.StrNotContains(t, r.output(), "damaged")
}

func TestRecordThatIsDamagedInBothCopiesIsMadeAgainWithNoSecondProcess(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"run", "task/" + faultSignalled, "output/" + faultSignalled + "/template.local/value"} {
		t.Run(key, func(t *testing.T) {
			t.Parallel()
			s := &faultSite{site: newSite(t)}
			must.Eq(t, 0, s.begin().interrupt())
			s.damage(func(k string) bool { return k == key }, "records", "spares")
			s.write("value", "two")
			s.start("run", "job.hcl").expect("damaged record", 1)
			s.healed()
			must.Len(t, 1, s.journal(faultSignalled, "start"))
		})
	}
}

func TestInstanceThatIsDamagedInBothCopiesHasEachTaskRestartedOnce(t *testing.T) {
	t.Parallel()
	s := &faultSite{site: newSite(t)}
	must.Eq(t, 0, s.begin().interrupt())
	s.damage(func(k string) bool { return k == "alloc/j/g.0" }, "records", "spares")
	s.write("value", "two")
	s.start("run", "job.hcl").expect("giving j/g.0 a new ID and ports", 1)
	for task, pid := range s.pids {
		must.Eq(t, 2, s.awaitNote(task, "start", "two"))
		must.False(t, alive(pid))
	}
}

func TestSignerThatIsDamagedInBothCopiesIsNotReplacedUnasked(t *testing.T) {
	t.Parallel()
	s := &faultSite{site: newSite(t)}
	must.Eq(t, 0, s.begin().interrupt())
	s.damage(func(k string) bool { return k == "shared/signers/default" }, "records", "spares")
	s.start("run", "job.hcl")
	must.StrContains(t, s.awaitState("signer.default", api.Failed).Error, "reconcile rotate signer.default")
	s.undisturbed()

	s.do("rotate", "signer.default")
	must.Eq(t, 1, s.await(faultRestarted, "has a new certificate", func(r api.Resource) bool { return r.Restarts > 0 }).Restarts)
	must.NotEq(t, s.roots, s.read(s.taskPath(faultRestarted, "secrets/c/ca.crt")))
}

func TestDamagedRecordsOfADriverLoseNoTask(t *testing.T) {
	t.Parallel()
	s := &faultSite{site: newSite(t)}
	must.Eq(t, 0, s.begin().interrupt())
	s.killProcess(s.driverPID("raw_exec"))
	damaged := 0
	must.NoError(t, filepath.WalkDir(s.path(".reconcile/drivers/raw_exec/state"), func(path string, d os.DirEntry, err error) error {
		if info, _ := os.Lstat(path); err == nil && d.Type().IsRegular() && info.Size() > 20 {
			damaged++
			return os.Truncate(path, 20)
		}
		return err
	}))
	must.Eq(t, 2, damaged)

	s.start("run", "job.hcl").expect("restored g/", 2)
	s.undisturbed()
	s.write("value", "two")
	s.healed()
}
