package docker

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/plugins/driver"
)

func replace(t *testing.T, path, text string) {
	t.Helper()
	must.NoError(t, os.WriteFile(path+".new", []byte(text), 0o644))
	must.NoError(t, os.Rename(path+".new", path))
}

func TestAMountedFileIsNewBeforeTheSignalAndUnderTheNextDriver(t *testing.T) {
	podman, state := servers.StartPodman(t), t.TempDir()
	spec := newTask(t, shell(`trap 'cat /etc/app.conf' HUP; cat /etc/app.conf; while :; do sleep 1000 & wait; done`,
		options{"volumes": []string{"local/conf:/etc/app.conf:ro"}}))
	source := filepath.Join(spec.Dir, "local/conf")
	replace(t, source, "first\n")
	d := open(t, podman.Host, state)
	_, err := start(t, d, spec)
	must.NoError(t, err)
	want := "first\n"
	for _, text := range []string{"the second\n", "third\n"} {
		eventually(t, func() bool { return stdout(spec) == want })
		replace(t, source, text)
		must.NoError(t, d.Signal(t.Context(), spec.ID, "SIGHUP"))
		want += text
		eventually(t, func() bool { return len(stdout(spec)) >= len(want) })
		must.NoError(t, d.Close())
		d = open(t, podman.Host, state)
	}
	must.Eq(t, want, stdout(spec))

	_, err = d.Recover(t.Context(), spec.ID, nil)
	must.NoError(t, err)
	replace(t, source, "with no signal")
	eventually(t, func() bool {
		text, _ := os.ReadFile(filepath.Join(d.filesFolder(spec.ID), "0"))
		return string(text) == "with no signal"
	})
	must.NoError(t, d.Forget(t.Context(), spec.ID))
	must.DirNotExists(t, d.filesFolder(spec.ID))
}

// mountAlone returns what a container would see of a file, once the driver has looked at it.
func mountAlone(t *testing.T, d *docker, spec driver.Task, id, source string) (seen func() string) {
	spec.ID = id
	o, err := (&config{Image: "a", Volumes: []string{source + ":/a"}}).container(spec)
	must.NoError(t, err)
	must.NoError(t, d.linkFiles(spec, &o))
	files := d.mountedFiles(o.Config.Labels)
	return func() string {
		must.NoError(t, files.update())
		text, err := os.ReadFile(strings.TrimSuffix(o.HostConfig.Binds[0], ":/a"))
		must.NoError(t, err)
		return string(text)
	}
}

func TestWhatBecomesOfAMountedFile(t *testing.T) {
	d, spec := open(t, "unix:///absent", t.TempDir()), newTask(t, options{})
	in := func(name string) string { return filepath.Join(spec.AllocDir, name) }

	t.Run("two containers that mount it both see the new one", func(t *testing.T) {
		replace(t, in("shared"), "old")
		a, b := mountAlone(t, d, spec, "a", in("shared")), mountAlone(t, d, spec, "b", in("shared"))
		replace(t, in("shared"), "new")
		must.Eq(t, "new new", a()+" "+b())
	})
	t.Run("a certificate's file follows its link", func(t *testing.T) {
		replace(t, in("v1"), "old")
		must.NoError(t, os.Symlink("v1", in("crt")))
		seen := mountAlone(t, d, spec, "c", in("crt"))
		replace(t, in("v2"), "new")
		must.NoError(t, os.Symlink("v2", in("next")))
		must.NoError(t, os.Rename(in("next"), in("crt")))
		must.NoError(t, os.Remove(in("v1")))
		must.Eq(t, "new", seen())
	})
	t.Run("one that was moved is not overwritten", func(t *testing.T) {
		replace(t, in("db"), "old")
		seen := mountAlone(t, d, spec, "d", in("db"))
		must.NoError(t, os.Rename(in("db"), in("backup")))
		replace(t, in("db"), "new")
		must.Eq(t, "old", seen())
	})
	t.Run("a link out of the task's folders is not followed", func(t *testing.T) {
		outside := filepath.Join(t.TempDir(), "outside")
		replace(t, outside, "not the task's")
		replace(t, in("conf"), "old")
		seen := mountAlone(t, d, spec, "e", in("conf"))
		must.NoError(t, os.Remove(in("conf")))
		must.NoError(t, os.Symlink(outside, in("conf")))
		must.Eq(t, "old", seen())
	})
}
