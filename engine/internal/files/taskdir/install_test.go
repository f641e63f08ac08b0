package taskdir

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"
)

func TestInstallReplacesALinkAndLeavesItsTargetAlone(t *testing.T) {
	top, outside := t.TempDir(), filepath.Join(t.TempDir(), "key")
	h, path := Host{Folders: []string{top}}, filepath.Join(top, "tls.key")
	must.NoError(t, os.WriteFile(outside, []byte("theirs"), 0o666))
	must.NoError(t, os.Symlink(outside, path))

	found, err := h.Look(path)
	must.NoError(t, err)
	must.Nil(t, found)
	backup, err := h.BackUp(path)
	must.NoError(t, err)
	_, err = h.Install(Files{Folder: top, List: []File{{Path: path, Data: []byte("ours"), Mode: 0o600, Owner: Engine}}})
	must.NoError(t, err)

	target, err := os.Readlink(backup)
	must.NoError(t, err)
	must.Eq(t, outside, target)
	must.FileContains(t, outside, "theirs")
	must.FileContains(t, path, "ours")
}

func TestNoBackupIsMadeTwiceOrOverwritten(t *testing.T) {
	top := t.TempDir()
	h, path := Host{Folders: []string{top}}, filepath.Join(top, "f")
	for _, step := range []struct{ text, backup string }{{"a", ".f.before-reconcile"}, {"a", ""}, {"b", ".f.before-reconcile.2"}, {"a", ""}} {
		must.NoError(t, os.WriteFile(path, []byte(step.text), 0o600))
		backup, err := h.BackUp(path)
		must.NoError(t, err)
		if step.backup == "" {
			must.Eq(t, "", backup)
			continue
		}
		must.Eq(t, filepath.Join(top, step.backup), backup)
		must.FileContains(t, backup, step.text)
		must.FileMode(t, backup, 0o600)
	}
}

func TestInstallLeavesWhatIsNotItsOwn(t *testing.T) {
	top := t.TempDir()
	h := Host{Folders: []string{top}}
	must.NoError(t, os.MkdirAll(filepath.Join(top, "folder", "inner"), 0o755))
	must.NoError(t, os.WriteFile(filepath.Join(top, "dhparam.pem"), []byte("theirs"), 0o644))

	_, err := h.Install(Files{List: []File{{Path: filepath.Join(top, "folder"), Mode: 0o644, Owner: Engine}}})
	must.ErrorIs(t, err, errIsFolder)
	_, err = h.BackUp(filepath.Join(top, "folder"))
	must.ErrorIs(t, err, errIsFolder)
	for _, text := range []string{"one", "two"} {
		_, err = h.Install(Files{Folder: top, List: []File{{Path: filepath.Join(top, "tls.crt"), Data: []byte(text), Mode: 0o644, Owner: Engine}}})
		must.NoError(t, err)
	}
	must.DirExists(t, filepath.Join(top, "folder", "inner"))
	must.FileContains(t, filepath.Join(top, "dhparam.pem"), "theirs")
}

func TestInstallKeepsFilesThatAreNamedLikeItsOwn(t *testing.T) {
	top := t.TempDir()
	h := Host{Folders: []string{top}}
	certificate := Files{Folder: top, List: []File{{Path: filepath.Join(top, "tls.crt"), Mode: 0o644, Owner: Engine}}}
	must.NoError(t, os.Mkdir(filepath.Join(top, dataLink), 0o755))
	for _, name := range []string{".vault-token", "..notes", dataLink + "/f"} {
		must.NoError(t, os.WriteFile(filepath.Join(top, name), []byte("theirs"), 0o644))
	}
	backup, err := h.BackUp(filepath.Join(top, ".vault-token"))
	must.NoError(t, err)

	_, err = h.Install(certificate)
	must.ErrorContains(t, err, "move that away")
	must.NoError(t, os.Rename(filepath.Join(top, dataLink), filepath.Join(top, "moved")))
	_, err = h.Install(certificate)
	must.NoError(t, err)
	for _, path := range []string{backup, filepath.Join(top, "..notes"), filepath.Join(top, "moved", "f")} {
		must.FileContains(t, path, "theirs")
	}
}
