package taskdir

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"
)

// secretsRoot is on another file system than the task directories, where the host has one.
func secretsRoot(t *testing.T) string {
	given, err := os.MkdirTemp("/dev/shm", "taskdir")
	if err != nil {
		given = t.TempDir()
	}
	t.Cleanup(func() { must.NoError(t, os.RemoveAll(given)) })
	root, _, err := OpenSecretsRoot(given)
	must.NoError(t, err)
	return root
}

func regularFiles(t *testing.T, dir string) (names []string) {
	must.NoError(t, filepath.WalkDir(dir, func(_ string, e fs.DirEntry, err error) error {
		if err == nil && e.Type().IsRegular() {
			names = append(names, e.Name())
		}
		return err
	}))
	return names
}

func TestSecretsOfANewTaskNeverTouchItsDirectory(t *testing.T) {
	d := newDir(t)
	must.NoError(t, os.RemoveAll(d.Path))
	d.SecretsRoot = secretsRoot(t)
	token := one("secrets/a/token", "text")
	outside, _ := canary(t)
	for name, harm := range map[string]func() error{
		"nothing": func() error { return nil },
		"reboot":  func() error { return os.RemoveAll(d.SecretsRoot) },
		"removal": func() error { return Disk().DropSecrets(d) },
		"unlink":  func() error { return os.Remove(d.Abs("secrets")) },
		"relink": func() error {
			must.NoError(t, os.Remove(d.Abs("secrets")))
			return os.Symlink(outside, d.Abs("secrets"))
		},
	} {
		put(t, Disk(), d, token)
		must.NoError(t, harm())
		put(t, Disk(), d, token)
		must.Eq(t, "text", content(t, d.Abs("secrets/a/token")), must.Sprint(name))
		must.Eq(t, []string{"token"}, regularFiles(t, d.SecretsRoot))
		must.SliceEmpty(t, regularFiles(t, d.Path))
	}

	symlink(t, "a/token", d.Abs("secrets/link"))
	data, err := Disk().Read(Scope{Task: d}, d.Abs("secrets/link"))
	must.NoError(t, err)
	must.Eq(t, "text", string(data))
	symlink(t, "../..", d.Abs("secrets/up"))
	_, err = Disk().Read(Scope{Task: d}, d.Abs("secrets/up/"+filepath.Base(d.wantedHolder())+"/secrets/a/token"))
	must.ErrorIs(t, err, ErrOutside)

	socket, err := d.Listen("secrets/s.sock", Engine)
	must.NoError(t, err)
	must.True(t, socket.Serves(d, Engine))
	must.NoError(t, socket.Close())

	must.NoError(t, Disk().Remove(Dir{Path: d.Path}, token))
	must.SliceEmpty(t, regularFiles(t, d.SecretsRoot))
	must.NoError(t, Disk().DropSecrets(Dir{Path: d.Path}))
	must.SliceEmpty(t, entries(t, d.SecretsRoot))
}

func TestSecretsMoveOnlyAtAStartAndWithAllTheirFiles(t *testing.T) {
	d := newDir(t)
	keys := Files{Folder: "secrets/c", List: []File{file("secrets/c/key", "key")}}
	put(t, Disk(), d, keys)
	must.NoError(t, os.Chmod(write(t, d.Abs("secrets/own"), "the task's"), 0o640))
	// Only root can empty such a folder as it is.
	must.NoError(t, os.Chmod(filepath.Dir(write(t, d.Abs("secrets/ssh/key"), "key")), 0o500))
	t.Cleanup(func() { must.NoError(t, Destroy(d.Path)) })

	for _, root := range []string{secretsRoot(t), secretsRoot(t), ""} {
		was, before := d.SecretsRoot, lstat(t, d.Abs("secrets/own"))
		d.SecretsRoot = root
		must.NoError(t, Disk().Create(d, Engine))
		must.False(t, put(t, Disk(), d, keys))
		must.True(t, os.SameFile(before, lstat(t, d.Abs("secrets/own"))))

		must.NoError(t, Disk().Admit(d, Process{Owner: Engine}, nil))
		must.False(t, put(t, Disk(), d, keys))
		must.Eq(t, "the task's", content(t, d.Abs("secrets/own")))
		must.Eq(t, 0o640, lstat(t, d.Abs("secrets/own")).Mode())
		must.Eq(t, 0o700, lstat(t, d.Abs("secrets")+"/.").Mode().Perm())
		must.Eq(t, root == "", len(regularFiles(t, d.Path)) > 0)
		must.Eq(t, root == "", Disk().Secrets(d) == "")
		if was != "" {
			must.SliceEmpty(t, entries(t, was))
		}
	}
}

func TestSecretsStayWithTheOriginalOfACopiedDataDirectory(t *testing.T) {
	root, base := secretsRoot(t), t.TempDir()
	in := func(data, root string) Dir {
		return Dir{Path: filepath.Join(base, data, "g.0", "t"), SecretsRoot: root}
	}
	start := func(d Dir) { must.NoError(t, Disk().Admit(d, Process{Owner: Engine}, nil)) }
	original := in("original", root)
	put(t, Disk(), original, one("secrets/token", "first"))

	for name, use := range map[string]func(){
		"flag":    func() { put(t, Disk(), in("flag", root), one("secrets/token", "second")); start(in("flag", root)) },
		"no flag": func() { start(in("no flag", "")) },
		"gc":      func() { must.NoError(t, Disk().DropSecrets(in("gc", ""))) },
	} {
		must.NoError(t, os.CopyFS(filepath.Join(base, name), os.DirFS(filepath.Join(base, "original"))))
		use()
		must.Eq(t, "first", content(t, original.Abs("secrets/token")), must.Sprint(name))
	}
	must.Eq(t, "second", content(t, in("flag", root).Abs("secrets/token")))

	symlink(t, "original", filepath.Join(base, "alias"))
	must.Eq(t, Disk().Secrets(original), Disk().Secrets(in("alias", root)))

	must.NoError(t, os.Rename(filepath.Join(base, "original"), filepath.Join(base, "moved")))
	start(in("moved", root))
	must.Eq(t, "first", content(t, in("moved", root).Abs("secrets/token")))
}

func TestSecretsOfAContainerAreClosedToTheHost(t *testing.T) {
	path, root := newDir(t).Path, secretsRoot(t)
	for _, container := range []bool{true, false, true} {
		d := new(Group).Join(path, Engine, container)
		d.SecretsRoot = root
		must.NoError(t, Disk().Admit(d, Process{Owner: Engine, Resolved: container, User: Engine}, nil))
		must.Eq(t, holderMode(container), lstat(t, filepath.Dir(Disk().Secrets(d))).Mode().Perm())
	}
}

func TestSecretsRootThatOthersCouldReplaceIsRefused(t *testing.T) {
	given := t.TempDir()
	root, _, err := OpenSecretsRoot(given)
	must.NoError(t, err)
	must.NoError(t, os.Chmod(given, 0o777))
	_, _, err = OpenSecretsRoot(given)
	must.ErrorContains(t, err, "other users can replace")

	must.NoError(t, os.Chmod(given, 0o777|fs.ModeSticky))
	must.NoError(t, os.Remove(root))
	symlink(t, t.TempDir(), root)
	_, _, err = OpenSecretsRoot(given)
	must.ErrorContains(t, err, "is not a folder of this user")
}
