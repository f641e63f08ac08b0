package taskdir

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"
)

func newDir(t testing.TB) Dir {
	t.Helper()
	d := Dir{Path: filepath.Join(t.TempDir(), "data/alloc/job/group.0/web")}
	must.NoError(t, Disk().Create(d, Engine))
	return d
}

func file(path, text string) File {
	return File{Path: path, Data: []byte(text), Mode: 0o644, Owner: Engine}
}

func one(path, text string) Files { return Files{List: []File{file(path, text)}} }

func pair(text string) Files {
	return Files{Folder: "secrets/tls", List: []File{file("secrets/tls/cert", text), file("secrets/tls/key", text)}}
}

func put(t testing.TB, files FS, d Dir, f Files) bool {
	t.Helper()
	wrote, err := files.Put(d, f)
	must.NoError(t, err)
	return wrote
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	must.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func symlink(t *testing.T, target, path string) string {
	t.Helper()
	must.NoError(t, os.RemoveAll(path))
	must.NoError(t, os.Symlink(target, path))
	return path
}

func content(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must.NoError(t, err)
	return string(data)
}

func lstat(t *testing.T, path string) fs.FileInfo {
	t.Helper()
	info, err := os.Lstat(path)
	must.NoError(t, err)
	return info
}

func entries(t *testing.T, dir string) (names []string) {
	t.Helper()
	list, err := os.ReadDir(dir)
	must.NoError(t, err)
	for _, entry := range list {
		names = append(names, entry.Name())
	}
	return names
}

// canary returns a folder outside the task with one file in it, and fails the
// test if either changes.
func canary(t *testing.T) (dir, path string) {
	t.Helper()
	dir = t.TempDir()
	path = write(t, filepath.Join(dir, "canary"), "canary")
	dirMode, fileMode := lstat(t, dir).Mode(), lstat(t, path).Mode()
	t.Cleanup(func() {
		must.Eq(t, []string{"canary"}, entries(t, dir))
		must.Eq(t, "canary", content(t, path))
		must.Eq(t, dirMode, lstat(t, dir).Mode())
		must.Eq(t, fileMode, lstat(t, path).Mode())
	})
	return dir, path
}

func needRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("only root can give files to other users")
	}
}
