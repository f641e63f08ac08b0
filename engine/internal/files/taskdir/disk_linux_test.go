package taskdir

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"
)

func TestCreateSetsModesWhateverTheUmask(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	d := newDir(t)
	for rel, mode := range map[string]fs.FileMode{
		"..": 0o711, "../..": 0o711, "../../..": 0o711, ".": 0o755, "local": 0o755, "secrets": 0o700, "tmp": 0o711,
		"../alloc": 0o755, "../alloc/data": 0o755, "../alloc/logs": 0o755, "../alloc/tmp": 0o755,
	} {
		must.Eq(t, mode, lstat(t, d.Abs(rel)).Mode().Perm(), must.Sprint(rel))
	}
	must.ErrorContains(t, Disk().Create(Dir{Path: d.Alloc()}, Engine), "shared folder")
}

func TestCreateAgainKeepsFilesAndMendsFolders(t *testing.T) {
	d := newDir(t)
	outside, _ := canary(t)
	write(t, d.Abs("local/kept"), "kept")
	symlink(t, outside, d.Abs("tmp"))
	must.NoError(t, os.Chmod(d.Abs("secrets"), 0o777))
	must.NoError(t, os.Chmod(d.Abs("local"), 0o700))

	must.NoError(t, Disk().Create(d, Engine))
	must.Eq(t, "kept", content(t, d.Abs("local/kept")))
	must.True(t, lstat(t, d.Abs("tmp")).IsDir())
	must.Eq(t, 0o700, lstat(t, d.Abs("secrets")).Mode().Perm())
	must.Eq(t, 0o700, lstat(t, d.Abs("local")).Mode().Perm())
}

func TestUsersShareAllocAndNothingElse(t *testing.T) {
	needRoot(t)
	top := t.TempDir()
	must.NoError(t, os.Chmod(top, 0o711))
	web, db := Dir{Path: top + "/alloc/job/g.0/web"}, Dir{Path: top + "/alloc/job/g.0/db"}
	webUser, dbUser := Owner{60002, 60002}, Owner{60001, 60001}
	must.NoError(t, Disk().Create(web, webUser))
	must.NoError(t, Disk().Create(db, dbUser))
	put(t, Disk(), web, Files{List: []File{{Path: "secrets/a/token", Data: []byte("x"), Mode: 0o600, Owner: webUser}}})
	must.NoError(t, os.Chmod(filepath.Dir(top), 0o711))

	can := func(user Owner, script string) bool {
		cmd := exec.Command("sh", "-ec", script)
		cmd.Dir = web.Path
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(user.UID), Gid: uint32(user.GID)}}
		return cmd.Run() == nil
	}
	must.True(t, can(webUser, "cat secrets/a/token; touch x local/x tmp/x secrets/a/x ../alloc/w ../alloc/data/w ../alloc/tmp/w"))
	must.True(t, can(dbUser, "touch ../alloc/d ../alloc/data/d ../alloc/tmp/d; rm -f ../alloc/data/w"))
	for _, script := range []string{"cat secrets/a/token", "touch local/y", "ls ..", "mv ../alloc/logs ../alloc/old", "touch ../alloc/logs/x"} {
		must.False(t, can(dbUser, script), must.Sprint(script))
	}
	if _, err := syscall.Getxattr(web.Alloc(), aclAttribute, nil); err == nil {
		must.False(t, can(Owner{60003, 60003}, "touch ../alloc/data/stranger"))
	}

	must.NoError(t, Disk().Create(web, Engine))
	must.False(t, can(webUser, "cat secrets/a/token"))
}

// A change of mode narrows an access control list, so none may come after a grant.
func TestAGuestKeepsAllocWhenTheEnginesTaskMakesItAtOnce(t *testing.T) {
	needRoot(t)
	defer syscall.Umask(syscall.Umask(0o077))
	top := t.TempDir()
	for round := range 300 {
		group := fmt.Sprint(top, "/g.", round)
		var creating sync.WaitGroup
		for i, owner := range []Owner{Engine, {60001, 60001}, Engine, Engine} {
			creating.Go(func() { test.NoError(t, Disk().Create(Dir{Path: fmt.Sprint(group, "/t", i)}, owner)) })
		}
		creating.Wait()
		for _, rel := range []string{"alloc", "alloc/data", "alloc/tmp"} {
			// The group's bits show the list's mask.
			must.Eq(t, 0o070, lstat(t, filepath.Join(group, rel)).Mode()&0o070, must.Sprint(rel, " in round ", round))
		}
	}
}

func TestPutWritesOnlyWhatDiffers(t *testing.T) {
	for _, rel := range []string{"top", "local/a/b/c", "../alloc/data/x", "local/" + strings.Repeat("n", 255)} {
		d, f := newDir(t), one(rel, "one")
		must.True(t, put(t, Disk(), d, f))
		before := lstat(t, d.Abs(rel))
		must.False(t, put(t, Disk(), d, f))
		must.True(t, os.SameFile(before, lstat(t, d.Abs(rel))))

		f.List[0].Data = []byte("two")
		must.True(t, put(t, Disk(), d, f))
		must.Eq(t, "two", content(t, d.Abs(rel)))
		f.List[0].Mode = 0o666 | fs.ModeSetgid
		must.True(t, put(t, Disk(), d, f))
		must.Eq(t, f.List[0].Mode, lstat(t, d.Abs(rel)).Mode())
		must.False(t, put(t, Disk(), d, f))
	}
}

func TestPutMendsTheOwner(t *testing.T) {
	needRoot(t)
	d, f := newDir(t), one("local/new/x", "x")
	f.List[0].Owner = Owner{60001, 60002}
	put(t, Disk(), d, f)
	must.True(t, ownedBy(lstat(t, d.Abs("local/new")), f.List[0].Owner))
	must.NoError(t, os.Chown(d.Abs("local/new/x"), -1, 0))
	must.True(t, put(t, Disk(), d, f))
	must.Eq(t, 60002, lstat(t, d.Abs("local/new/x")).Sys().(*syscall.Stat_t).Gid)
	must.True(t, put(t, Disk(), d, one("local/new/x", "x")))
}

func TestWritesReplaceWhatIsInTheWayAndReachNothingOutside(t *testing.T) {
	outside, secret := canary(t)
	obstacles := map[string]func(path string) error{
		"nothing":        func(string) error { return nil },
		"link to file":   func(path string) error { return os.Symlink(secret, path) },
		"link to folder": func(path string) error { return os.Symlink(outside, path) },
		"hard link":      func(path string) error { return os.Link(secret, path) },
		"FIFO":           func(path string) error { return syscall.Mkfifo(path, 0o644) },
		"folder":         func(path string) error { return os.MkdirAll(path+"/full", 0o755) },
	}
	plain := one("secrets/a/canary", "ours")
	places := map[string]Files{
		"secrets": plain, "secrets/a": plain, "secrets/a/canary": plain, "secrets/a/" + asideName("canary"): plain,
		"secrets/tls": pair("ours"), "secrets/tls/key": pair("ours"), "secrets/tls/..data": pair("ours"),
	}
	for name, obstruct := range obstacles {
		t.Run(name, func(t *testing.T) {
			d := newDir(t)
			for place, f := range places {
				place := func() {
					must.NoError(t, os.MkdirAll(filepath.Dir(d.Abs(place)), 0o700))
					must.NoError(t, os.RemoveAll(d.Abs(place)))
					must.NoError(t, obstruct(d.Abs(place)))
				}
				must.NoError(t, os.RemoveAll(d.Abs("secrets")))
				place()
				must.NoError(t, Disk().Remove(d, f))
				place()
				must.True(t, put(t, Disk(), d, f))
				must.False(t, put(t, Disk(), d, f))
				for _, file := range f.List {
					must.Eq(t, "ours", content(t, d.Abs(file.Path)))
				}
			}
		})
	}
}

func TestPutRemakesADeletedTaskDirectory(t *testing.T) {
	d := newDir(t)
	for _, gone := range []string{"secrets", "../.."} {
		must.NoError(t, os.RemoveAll(d.Abs(gone)))
		must.True(t, put(t, Disk(), d, one("secrets/token", "x")))
		must.Eq(t, 0o700, lstat(t, d.Abs("secrets")).Mode().Perm())
	}
}

func TestPathsOutsideTheTaskAreRefused(t *testing.T) {
	d := newDir(t)
	bad := []Files{
		{Folder: "local/a", List: []File{file("local/b/x", "")}},
		{Folder: "local/a", List: []File{file("local/a/..data", "")}},
		{Folder: "../db", List: []File{file("../db/x", "")}},
	}
	for _, rel := range []string{"", ".", "/x", "../db/x", "../alloc", "../alloc/../x", "../allocs/x", "local/../x", "secrets", "a\x00"} {
		bad = append(bad, one(rel, ""))
	}
	for _, files := range []FS{Disk(), Overlay(nil)} {
		for _, f := range bad {
			_, err := files.Put(d, f)
			must.Error(t, err, must.Sprint(f))
			must.Error(t, files.Remove(d, f))
		}
	}
}

func TestPutClearsWhatACrashLeft(t *testing.T) {
	d := newDir(t)
	put(t, Disk(), d, one("local/x.conf", "x"))
	put(t, Disk(), d, pair("x"))
	before := entries(t, d.Abs("secrets/tls"))

	write(t, d.Abs("local/"+asideName("x.conf")), "half")
	_, _, err := Disk().Stage(d, file("local/x.conf", "staged"))
	must.NoError(t, err)
	write(t, d.Abs("secrets/tls/..vOLD/key"), "old")
	symlink(t, "..vOLD", d.Abs("secrets/tls/"+asideLink))

	must.False(t, put(t, Disk(), d, one("local/x.conf", "x")))
	must.False(t, put(t, Disk(), d, pair("x")))
	must.Eq(t, []string{"x.conf"}, entries(t, d.Abs("local")))
	must.Eq(t, before, entries(t, d.Abs("secrets/tls")))
}

func TestStageLeavesTheDestinationAlone(t *testing.T) {
	d := newDir(t)
	put(t, Disk(), d, one("local/x.conf", "old"))
	path, remove, err := Disk().Stage(d, file("local/x.conf", "new"))
	must.NoError(t, err)
	must.Eq(t, d.Abs("local"), filepath.Dir(path))
	must.Eq(t, ".conf", filepath.Ext(path))
	must.Eq(t, "new", content(t, path))
	remove()
	must.Eq(t, []string{"x.conf"}, entries(t, d.Abs("local")))
	must.Eq(t, "old", content(t, d.Abs("local/x.conf")))
}

func TestFolderDropsOnlyItsOwnUnlistedFiles(t *testing.T) {
	d, f := newDir(t), pair("x")
	put(t, Disk(), d, f)
	write(t, d.Abs("secrets/tls/other"), "other")
	f.List = f.List[:1]
	must.True(t, put(t, Disk(), d, f))
	must.Eq(t, []string{"cert", "other"}, entries(t, d.Abs("secrets/tls"))[2:])
	must.Eq(t, []string{"cert"}, entries(t, d.Abs("secrets/tls/..data")))

	write(t, d.Abs("secrets/tls/cert"), "y")
	must.True(t, put(t, Disk(), d, f))
	must.Eq(t, "x", content(t, d.Abs("secrets/tls/cert")))
	must.NoError(t, Disk().Remove(d, f))
	must.Eq(t, []string{"other"}, entries(t, d.Abs("secrets/tls")))
}

func TestRemoveTakesAFolderWithItsLastFile(t *testing.T) {
	d, f := newDir(t), pair("x")
	put(t, Disk(), d, f)
	put(t, Disk(), d, one("secrets/token", "x"))
	must.NoError(t, Disk().Remove(d, Files{Folder: f.Folder, List: f.List[1:]}))
	must.False(t, put(t, Disk(), d, Files{Folder: f.Folder, List: f.List[:1]}))
	for range 2 {
		must.NoError(t, Disk().Remove(d, f))
		must.NoError(t, Disk().Remove(d, one("secrets/token", "")))
		must.SliceEmpty(t, entries(t, d.Abs("secrets")))
	}
}

func TestReadersSeeWholeFilesThatSwitchTogether(t *testing.T) {
	d := newDir(t)
	text := func(i int) string { return strings.Repeat(fmt.Sprintf("%04d", i), 1000) }
	put(t, Disk(), d, pair(text(0)))
	put(t, Disk(), d, one("local/x", text(0)))

	var writer sync.WaitGroup
	defer writer.Wait()
	const last = 50
	writer.Go(func() {
		for i := 1; i <= last; i++ {
			for _, f := range []Files{one("local/x", text(i)), pair(text(i))} {
				if _, err := Disk().Put(d, f); err != nil {
					t.Error(err)
				}
			}
		}
	})
	read := func(rel string) string {
		data, err := Disk().Read(Scope{Task: d}, d.Abs(rel))
		must.NoError(t, err)
		must.True(t, string(data) == strings.Repeat(string(data[:4]), 1000))
		return string(data)
	}
	for previous := ""; previous != text(last) && !t.Failed(); {
		read("local/x")
		for _, rel := range []string{"secrets/tls/cert", "secrets/tls/key"} {
			next := read(rel)
			must.True(t, next >= previous, must.Sprint("an older file followed a newer one"))
			previous = next
		}
	}
}

func TestNoDescriptorOutlivesACall(t *testing.T) {
	d := newDir(t)
	use := func(text string) {
		must.NoError(t, Disk().Create(d, Engine))
		for _, f := range []Files{pair(text), one("local/a/x", text)} {
			put(t, Disk(), d, f)
			put(t, Overlay(Disk()), d, f)
			_, err := Disk().Read(Scope{Task: d}, d.Abs(f.List[0].Path))
			must.NoError(t, err)
			must.NoError(t, Disk().Remove(d, f))
		}
	}
	use("a")
	before := len(entries(t, "/proc/self/fd"))
	use("b")
	must.Eq(t, before, len(entries(t, "/proc/self/fd")))
}

// BenchmarkTask times the files of a task with an identity, a template and a certificate.
func BenchmarkTask(b *testing.B) {
	text := strings.Repeat("x", 800)
	certificate := pair(text)
	certificate.List = append(certificate.List, file("secrets/tls/ca", text), file("secrets/tls/both", text))
	all := []Files{one("secrets/token", text), one("local/app.conf", text), certificate}
	run := func(name string, files FS, fresh bool) {
		b.Run(name, func(b *testing.B) {
			top, d := b.TempDir(), Dir{}
			for i := 0; b.Loop(); i++ {
				if fresh || i == 0 {
					d.Path = fmt.Sprintf("%s/alloc/job/group.%d/web", top, i)
					must.NoError(b, files.Create(d, Engine))
				}
				for _, f := range all {
					put(b, files, d, f)
				}
			}
		})
	}
	run("first", Disk(), true)
	run("unchanged", Disk(), false)
	run("overlay", Overlay(nil), true)
}
