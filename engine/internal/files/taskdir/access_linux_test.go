package taskdir

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/plugins/driver"
)

var (
	alice    = Owner{60001, 60001}
	bob      = Owner{60002, 60002}
	stranger = Owner{60003, 60003}
)

// openGroup returns a folder for a group, in one that every user can reach.
func openGroup(t *testing.T) string {
	needRoot(t)
	top := t.TempDir()
	must.NoError(t, os.Chmod(top, 0o711))
	must.NoError(t, os.Chmod(filepath.Dir(top), 0o711))
	return top + "/g.0"
}

// may reports whether a user on the host succeeds with a script, where $0 is the task directory.
func may(user Owner, d Dir, script string) bool {
	cmd := exec.Command("sh", "-ec", script, d.Path)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(user.UID), Gid: uint32(user.GID)}}
	return cmd.Run() == nil
}

// containerMay is may for a container, which is handed a folder as $0 without passing those above.
func containerMay(t *testing.T, user Owner, folder, script string) bool {
	mounted, err := os.Open(folder)
	must.NoError(t, err)
	defer mounted.Close()
	cmd := exec.Command("sh", "-ec", script, "/proc/self/fd/3")
	cmd.ExtraFiles = []*os.File{mounted}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(user.UID), Gid: uint32(user.GID), Groups: []uint32{driver.AllocGroup}}}
	return cmd.Run() == nil
}

func private(owner Owner, text string, paths ...string) (f Files) {
	for _, path := range paths {
		f.List = append(f.List, File{Path: path, Data: []byte(text), Mode: 0o600, Owner: owner, Private: true})
	}
	return f
}

func admit(t *testing.T, d Dir, p Process, files ...Files) {
	t.Helper()
	must.NoError(t, Disk().Admit(d, p, files))
	for _, f := range files {
		must.False(t, put(t, Disk(), d, f), must.Sprint("Admit left a file to repair"))
		must.False(t, put(t, Overlay(Disk()), d, f))
	}
}

func TestAPrivateFileIsForItsTaskAndInAllocForItsGroup(t *testing.T) {
	for _, writer := range []Owner{alice, Engine} {
		top, g := openGroup(t), new(Group)
		web := g.Join(top+"/web", writer, false)
		g.Join(top+"/db", bob, false)
		g.Join(top+"/box", stranger, true)
		f := private(writer, "x", "top", "local/a/x", "tmp/x", "../alloc/a/x")
		f.List = append(f.List, File{Path: "local/public", Mode: 0o644, Owner: writer})
		must.NoError(t, Disk().Create(web, writer))
		put(t, Disk(), web, f)
		_, _, err := Disk().Stage(web, f.List[1])
		must.NoError(t, err)
		must.False(t, may(stranger, web, "cat $0/local/a/"+stagedName("x")))
		admit(t, web, Process{Owner: writer}, f)

		must.Eq(t, writer == alice, may(alice, web, "cd $0; cat top local/a/x tmp/x ../alloc/a/x"))
		must.True(t, may(bob, web, "cat $0/../alloc/a/x"))
		must.True(t, containerMay(t, stranger, web.Alloc(), "cat $0/a/x; touch $0/data/y"))
		must.True(t, may(stranger, web, "cat $0/local/public"))
		for _, script := range []string{"cat $0/top", "cat $0/local/a/x", "cat $0/tmp/x", "echo >$0/../alloc/a/x"} {
			must.False(t, may(bob, web, script), must.Sprint(script))
			must.False(t, may(stranger, web, script), must.Sprint(script))
		}
		must.False(t, may(stranger, web, "cat $0/../alloc/a/x"))
		must.False(t, may(stranger, web, "touch $0/../alloc/data/z"))
	}
}

func TestAPrivateFileThatIsGivenAwayIsStillTheTasksToRead(t *testing.T) {
	d := new(Group).Join(openGroup(t)+"/web", alice, false)
	f := private(bob, "x", "local/x")
	admit(t, d, Process{Owner: alice})
	put(t, Disk(), d, f)
	must.True(t, may(alice, d, "cat $0/local/x"))
	must.True(t, may(bob, d, "cat $0/local/x"))
	must.False(t, may(stranger, d, "cat $0/local/x"))
}

func TestReadersFollowTheGroup(t *testing.T) {
	top, f := openGroup(t), private(Engine, "x", "../alloc/x")
	for i, neighbour := range []Owner{Engine, alice, bob, Engine} {
		g := new(Group)
		web := g.Join(top+"/web", Engine, false)
		g.Join(top+"/db", neighbour, false)
		must.Eq(t, i == 0, put(t, Disk(), web, f))
		admit(t, web, Process{Owner: Engine}, f)
		for _, user := range []Owner{alice, bob} {
			must.Eq(t, user == neighbour, may(user, web, "cat $0/../alloc/x"))
			must.Eq(t, user == neighbour, may(user, web, "touch $0/../alloc/data/$$"))
		}
	}
}

func TestAnOpenFileClosesAtTheNextStartAndNoSooner(t *testing.T) {
	for _, container := range []bool{false, true} {
		top, paths := openGroup(t), []string{"local/x", "../alloc/x"}
		for _, path := range paths {
			put(t, Disk(), Dir{Path: top + "/web"}, one(path, "old"))
		}
		d := new(Group).Join(top+"/web", Engine, container)
		must.NoError(t, Disk().Create(d, Engine))
		must.False(t, put(t, Disk(), d, private(Engine, "old", paths...)))
		f := private(Engine, "new", paths...)
		must.True(t, put(t, Disk(), d, f))
		must.True(t, may(stranger, d, "cat $0/local/x $0/../alloc/x"))

		admit(t, d, Process{Owner: Engine, Resolved: container, User: alice}, f)
		for _, path := range paths {
			must.False(t, may(stranger, d, "cat "+d.Abs(path)))
		}
		must.NoError(t, os.Chmod(d.Abs("../alloc/x"), 0o644))
		must.True(t, put(t, Disk(), d, f))
		must.False(t, may(stranger, d, "cat "+d.Abs("../alloc/x")))
	}
}

func TestAllocStaysOpenForALiveContainerThatWasNotAdmitted(t *testing.T) {
	top, g, f := openGroup(t), new(Group), private(Engine, "x", "../alloc/x")
	must.NoError(t, Disk().Create(Dir{Path: top + "/box"}, alice))
	put(t, Disk(), Dir{Path: top + "/web"}, one("../alloc/x", "x"))
	web, box := g.Join(top+"/web", Engine, false), g.Join(top+"/box", alice, true)
	admit(t, web, Process{Owner: Engine}, f)
	must.True(t, may(alice, web, "cat $0/../alloc/x; touch $0/../alloc/data/y"))

	admit(t, box, Process{Owner: alice, Resolved: true, User: alice})
	put(t, Disk(), web, f)
	must.False(t, may(alice, web, "cat $0/../alloc/x"))
	must.False(t, may(alice, web, "touch $0/../alloc/data/z"))
}

func TestAContainerHasItsFilesAndItsNamesakeOnTheHostHasNone(t *testing.T) {
	for name, p := range map[string]Process{
		"the image's user": {Owner: Engine, Resolved: true, User: alice},
		"a number":         {Owner: alice, Resolved: true, User: alice},
		"a user namespace": {Owner: Engine, Resolved: true, User: Engine},
	} {
		t.Run(name, func(t *testing.T) {
			d := new(Group).Join(openGroup(t)+"/web", p.Owner, true)
			files := func(text string) []Files {
				secret := func(path string) []File { return []File{{Path: path, Data: []byte(text), Mode: 0o600, Owner: p.Owner}} }
				return []Files{
					private(p.Owner, text, "local/a/x", "../alloc/x"),
					{List: secret("../alloc/600")}, {Folder: "secrets/tls", List: secret("secrets/tls/key")},
				}
			}
			check := func() {
				t.Helper()
				must.True(t, containerMay(t, alice, d.Abs("secrets"), "cat $0/tls/key; touch $0/own"))
				must.True(t, containerMay(t, alice, d.Abs("local"), "cat $0/a/x; touch $0/own"))
				must.True(t, containerMay(t, alice, d.Alloc(), "cat $0/x $0/600; touch $0/own"))
				for _, rel := range []string{"secrets/tls/key", "local/a/x", "local/own", "../alloc/x", "../alloc/600"} {
					must.False(t, may(alice, d, "cat "+d.Abs(rel)), must.Sprint(rel))
				}
			}
			for _, text := range []string{"first", "renewed"} {
				must.NoError(t, Disk().Create(d, p.Owner))
				for _, f := range files(text) {
					put(t, Disk(), d, f)
				}
				check()
				admit(t, d, p, files(text)...)
				check()
			}
			if p.User == alice {
				// PostgreSQL and ssh refuse any other key.
				must.True(t, hasAccess(lstat(t, d.Abs("secrets/tls/..data/key")), File{Owner: alice, Mode: 0o600}))
				must.True(t, containerMay(t, alice, d.Abs("local"), "touch $0/a/own"))
			}
		})
	}
}

func TestATaskThatIsNoLongerAContainerOpensNothing(t *testing.T) {
	path, f := openGroup(t)+"/web", private(Engine, "x", "local/x")
	box := new(Group).Join(path, Engine, true)
	put(t, Disk(), box, f)
	admit(t, box, Process{Owner: Engine, Resolved: true, User: Engine}, f)

	d := new(Group).Join(path, alice, false)
	must.NoError(t, Disk().Create(d, alice))
	must.False(t, may(stranger, d, "cat $0/local/x"))
	admit(t, d, Process{Owner: alice}, private(alice, "x", "local/x"))
	must.True(t, may(alice, d, "cat $0/local/x"))
	must.True(t, may(stranger, d, "ls $0/local; ! cat $0/local/x && ! touch $0/local/y"))
}

func TestAdmitGivesAwayNoFileThatATaskLinkedIn(t *testing.T) {
	d := new(Group).Join(openGroup(t)+"/web", Engine, true)
	_, outside := canary(t)
	must.NoError(t, Disk().Create(d, Engine))
	must.NoError(t, os.Link(outside, d.Abs("local/hard")))
	symlink(t, outside, d.Abs("local/soft"))
	must.NoError(t, Disk().Admit(d, Process{Owner: Engine, Resolved: true, User: alice}, []Files{private(Engine, "render", "local/hard", "local/soft")}))
	must.True(t, ownedBy(lstat(t, outside), Engine))
}

func TestWithoutAccessControlListsNothingIsOpenedToAll(t *testing.T) {
	top := openGroup(t)
	if err := syscall.Mount("none", filepath.Dir(top), "ramfs", 0, "mode=711"); err != nil {
		t.Skipf("cannot mount a file system that has no lists: %v", err)
	}
	t.Cleanup(func() { must.NoError(t, syscall.Unmount(filepath.Dir(top), syscall.MNT_DETACH)) })

	g, f := new(Group), private(Engine, "x", "../alloc/x")
	web := g.Join(top+"/web", Engine, false)
	g.Join(top+"/db", alice, false)
	g.Join(top+"/box", Engine, true)
	put(t, Disk(), web, f)
	admit(t, web, Process{Owner: Engine}, f)
	must.True(t, may(alice, web, "cat $0/../alloc/x; touch $0/../alloc/data/a"))
	must.True(t, containerMay(t, stranger, web.Alloc(), "cat $0/x; touch $0/data/b"))
	must.False(t, may(stranger, web, "cat $0/../alloc/x"))
	must.False(t, may(stranger, web, "touch $0/../alloc/data/c"))

	cache := g.Join(top+"/cache", bob, false)
	must.NoError(t, Disk().Create(cache, bob))
	must.ErrorIs(t, Disk().Admit(cache, Process{Owner: bob}, nil), errNoACL)
	must.False(t, may(stranger, web, "touch $0/../alloc/data/c"))
}
