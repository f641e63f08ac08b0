package taskdir

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"
)

func TestReadKeepsToItsScope(t *testing.T) {
	// The job's folder is reached through a link and holds the data directory.
	top := t.TempDir()
	must.NoError(t, os.Mkdir(top+"/real", 0o755))
	job, allowed := symlink(t, "real", top+"/job"), top+"/allowed"
	outside, secret := canary(t)
	d := Dir{Path: job + "/data/alloc/job/group.0/web"}
	must.NoError(t, Disk().Create(d, Engine))
	scope := Scope{Task: d, Folders: []string{job, allowed}, Deny: []string{job + "/data", job + "/key", job + "/later"}}

	write(t, allowed+"/..v1/x", "ok")
	symlink(t, "..v1", allowed+"/..data")
	store, sibling := write(t, job+"/data/state.db", "no"), write(t, d.Abs("../db/secrets/x"), "no")
	must.NoError(t, syscall.Mkfifo(d.Abs("local/fifo"), 0o644))
	must.NoError(t, os.Truncate(write(t, job+"/huge", ""), maxFileSize+1))

	for want, paths := range map[error][]string{
		nil: {
			write(t, job+"/plain", "ok"),
			top + "/real/plain",
			symlink(t, "..data/x", allowed+"/x"),
			symlink(t, allowed+"/x", job+"/absolute"),
			symlink(t, "../allowed/x", job+"/relative"),
			write(t, d.Abs("local/own"), "ok"),
			write(t, d.Abs("../alloc/data/shared"), "ok"),
			symlink(t, "../../alloc/data/shared", d.Abs("local/to-shared")),
			symlink(t, d.Abs("local/own"), d.Abs("../alloc/to-own")),
		},
		ErrOutside: {
			secret, outside + "/missing", store, sibling, job + "/data/missing", job + "/later/x",
			write(t, top+"/allowed-not/x", "no"),
			write(t, job+"/key", "no"),
			symlink(t, secret, job+"/to-canary"),
			symlink(t, outside, job+"/to-outside") + "/canary",
			symlink(t, "data/state.db", job+"/to-store"),
			symlink(t, job+"/key", allowed+"/to-key"),
			symlink(t, secret, d.Abs("local/to-canary")),
			symlink(t, outside+"/missing", d.Abs("local/to-missing")),
			symlink(t, job+"/plain", d.Abs("local/to-job")),
			symlink(t, d.Abs("local/to-job"), job+"/through-task"),
			symlink(t, "../../db", d.Abs("local/to-sibling")) + "/secrets/x",
			symlink(t, job+"/plain", d.Abs("../db/to-job")),
		},
		fs.ErrNotExist: {job + "/missing", job + "/plain/x", d.Abs("local/a/b"), symlink(t, "missing", job+"/dangling")},
		errNotRegular:  {d.Abs("local/fifo"), d.Abs("local"), d.Path, job},
		errTooLarge:    {job + "/huge"},
		syscall.ELOOP:  {symlink(t, "loop", d.Abs("local/loop"))},
	} {
		for _, path := range paths {
			data, err := Disk().Read(scope, path)
			must.ErrorIs(t, err, want, must.Sprint(path))
			if want == nil {
				must.Eq(t, "ok", string(data))
			} else {
				must.ErrorContains(t, err, path)
			}
		}
	}

	scope.Anywhere = true
	data, err := Disk().Read(scope, job+"/to-canary")
	must.NoError(t, err)
	must.Eq(t, "canary", string(data))
	for _, path := range []string{job + "/to-store", job + "/key", d.Abs("local/to-canary")} {
		_, err := Disk().Read(scope, path)
		must.ErrorIs(t, err, ErrOutside)
	}
}

func TestReadIsNotFooledByAFolderSwappedMeanwhile(t *testing.T) {
	d := newDir(t)
	outside, _ := canary(t)
	write(t, d.Abs("local/a/canary"), "ours")
	symlink(t, outside, d.Abs("local/link"))
	must.NoError(t, syscall.Mkfifo(d.Abs("local/fifo"), 0o644))

	stop, stopped := make(chan struct{}), make(chan struct{})
	defer func() { close(stop); <-stopped }()
	go func() {
		defer close(stopped)
		for {
			for _, other := range []string{"local/link", "local/link", "local/fifo", "local/fifo"} {
				if err := unix.Renameat2(unix.AT_FDCWD, d.Abs("local/a"), unix.AT_FDCWD, d.Abs(other), unix.RENAME_EXCHANGE); err != nil {
					t.Error(err)
					return
				}
			}
			select {
			case <-stop:
				return
			default:
			}
		}
	}()
	for range 2000 {
		if data, err := Disk().Read(Scope{Task: d}, d.Abs("local/a/canary")); err == nil {
			must.Eq(t, "ours", string(data))
		}
	}
}

func TestReadReportsDeniedAccess(t *testing.T) {
	if os.Geteuid() == 0 {
		t.Skip("root can read any file")
	}
	path := write(t, filepath.Join(t.TempDir(), "x"), "x")
	must.NoError(t, os.Chmod(path, 0))
	_, err := Disk().Read(Scope{Anywhere: true}, path)
	must.ErrorIs(t, err, fs.ErrPermission)
}

func TestOverlayComparesWithTheDiskAndLeavesItAlone(t *testing.T) {
	d := newDir(t)
	for _, f := range []Files{one("local/x", "disk"), pair("disk")} {
		put(t, Disk(), d, f)
		abs, files := d.Abs(f.List[0].Path), Overlay(Disk())
		data, err := files.Read(Scope{Task: d}, abs)
		must.NoError(t, err)
		must.Eq(t, "disk", string(data))
		must.False(t, put(t, files, d, f))

		must.NoError(t, files.Remove(d, f))
		_, err = files.Read(Scope{Task: d}, abs)
		must.ErrorIs(t, err, fs.ErrNotExist)
		must.True(t, put(t, files, d, f))

		f.List[0].Mode = 0o600
		must.True(t, put(t, Overlay(Disk()), d, f))
		f.List[0].Data = []byte("memory")
		must.True(t, put(t, files, d, f))
		data, err = files.Read(Scope{Task: d}, abs)
		must.NoError(t, err)
		must.Eq(t, "memory", string(data))
		must.Eq(t, "disk", content(t, abs))
	}
}

func TestOverlayWithoutABase(t *testing.T) {
	top := t.TempDir()
	d, files, f := Dir{Path: top + "/web"}, Overlay(nil), pair("x")
	must.NoError(t, files.Create(d, Engine))
	must.True(t, put(t, files, d, f))
	must.False(t, put(t, files, d, f))
	_, err := files.Read(Scope{Anywhere: true, Deny: []string{top}}, d.Abs("secrets/tls/key"))
	must.ErrorIs(t, err, ErrOutside)

	f.List = f.List[:1]
	must.True(t, put(t, files, d, f))
	staged, remove, err := files.Stage(d, file("local/x", "staged"))
	must.NoError(t, err)
	remove()
	for _, abs := range []string{d.Abs("secrets/tls/key"), staged} {
		_, err = files.Read(Scope{Task: d}, abs)
		must.ErrorIs(t, err, fs.ErrNotExist)
	}
	must.SliceEmpty(t, entries(t, top))
}
