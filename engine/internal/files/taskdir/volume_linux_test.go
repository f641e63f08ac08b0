package taskdir

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"
)

func TestANewVolumeGoesToItsFirstUserAndIsThenLeftAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "volumes", "db")
	first := Owner{UID: 60010, GID: 60020}
	for _, user := range []Owner{first, {UID: 60011, GID: 60021}} {
		must.NoError(t, Disk().MakeVolume(path, user))
		must.DirMode(t, filepath.Dir(path), fs.ModeDir|0o700)
		must.DirMode(t, path, fs.ModeDir|0o777)
		if info, err := os.Stat(path); os.Geteuid() == 0 {
			must.NoError(t, err)
			must.Eq(t, first, ownerOf(info))
		}
	}
	must.NoError(t, os.Chmod(path, 0o700))
	must.NoError(t, Disk().MakeVolume(path, first))
	must.DirMode(t, path, fs.ModeDir|0o700)
}
