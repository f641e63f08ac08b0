package taskdir

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop/fault"
)

func TestHostIsWrittenOnlyWhereAllowed(t *testing.T) {
	top, outside := t.TempDir(), t.TempDir()
	data := filepath.Join(top, "data")
	h := Host{Folders: []string{top}, Deny: []string{data}}
	must.NoError(t, os.Mkdir(data, 0o700))
	must.NoError(t, os.Symlink(outside, filepath.Join(top, "absolute")))
	must.NoError(t, os.Symlink("../"+filepath.Base(outside), filepath.Join(top, "relative")))
	must.NoError(t, os.Symlink("data", filepath.Join(top, "inward")))

	for _, path := range []string{outside + "/f", top + "-sibling/f", data + "/f", top + "/inward/f"} {
		must.ErrorIs(t, h.WriteFile(path, nil, 0o644), fault.ErrDenied)
	}
	for _, path := range []string{"absolute/f", "relative/f", "relative/new/f"} {
		link, _, _ := strings.Cut(path, "/")
		err := h.WriteFile(filepath.Join(top, path), nil, 0o644)
		must.ErrorIs(t, err, fault.ErrDenied)
		must.ErrorContains(t, err, filepath.Join(top, link)+" is a link")
	}
	for _, dir := range []string{outside, data} {
		left, err := os.ReadDir(dir)
		must.NoError(t, err)
		must.SliceEmpty(t, left)
	}
}

func TestHostFoldersAreMadeForAllToEnter(t *testing.T) {
	top := filepath.Join(t.TempDir(), "not", "yet")
	h, file := Host{Folders: []string{top}}, filepath.Join(top, "a", "b", "f")
	must.NoError(t, h.WriteFile(file, []byte("x"), 0o644))
	must.FileMode(t, file, 0o644)
	must.DirMode(t, filepath.Dir(file), fs.ModeDir|0o755)
	must.NoError(t, h.Remove(file))
	must.FileNotExists(t, file)
	must.NoError(t, h.Remove(file))
}
