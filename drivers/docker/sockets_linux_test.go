package docker

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/plugins/driver"
)

func openPodman(t *testing.T, usual, list, stateDir string) *sockets {
	d := open(t, usual, stateDir)
	d.decode = decodePodman
	s := openSockets(d, list)
	t.Cleanup(func() { must.NoError(t, s.Close()) })
	return s
}

func TestATaskStaysWithTheSocketThatItNamed(t *testing.T) {
	usual, other, state := servers.StartPodman(t), servers.StartPodman(t), t.TempDir()
	s := openPodman(t, usual.Host, " app-1="+other.Host+",", state)
	const script = "trap exit TERM; echo up; sleep 1000 & wait"
	here, there := newTask(t, shell(script, options{"socket": "default"})), newTask(t, shell(script, options{"socket": "app-1"}))
	for _, spec := range []driver.Task{here, there} {
		_, err := s.Start(t.Context(), spec)
		must.NoError(t, err)
	}
	expectContainers(t, usual, 1)
	expectContainers(t, other, 1)
	must.NoError(t, s.Close())

	// The name now means another daemon, and the handle is lost.
	s = openPodman(t, usual.Host, "app-1="+usual.Host, state)
	status, err := s.Recover(t.Context(), there.ID, nil)
	must.NoError(t, err)
	must.Nil(t, status.Exit)
	again, err := s.Start(t.Context(), there)
	must.NoError(t, err)
	must.Eq(t, status.PID, again.PID)

	must.NoError(t, s.Forget(t.Context(), there.ID))
	expectContainers(t, usual, 1)
	expectContainers(t, other, 0)
	_, err = os.Readlink(s.link(there.ID))
	must.ErrorIs(t, err, os.ErrNotExist)
}

func TestASocketThatCannotBeUsedFailsTheStart(t *testing.T) {
	problems := map[string]string{
		"":                 "only default; add it to RECONCILE_PODMAN_SOCKETS",
		"b=/b,c=/c":        "only default, b, c;",
		"a=relative":       "is not NAME=/PATH",
		"a=/a,a=/b":        "given twice",
		"a=/a,default=/b":  "is set by CONTAINER_HOST",
		"a=tcp://h.test:1": "is not NAME=/PATH",
	}
	path := filepath.Join(t.TempDir(), "s")
	l, err := net.Listen("unix", path)
	must.NoError(t, err)
	defer l.Close()
	if os.Geteuid() == 0 && os.Chown(path, 60010, -1) == nil {
		problems["a="+path] = "is the Podman of uid 60010"
	}
	for list, want := range problems {
		_, err := openPodman(t, "unix://"+path+".absent", list, t.TempDir()).Start(t.Context(), newTask(t, options{"socket": "a"}))
		must.ErrorIs(t, err, driver.ErrFatal)
		must.ErrorContains(t, err, want)
	}
}

func FuzzParseSockets(f *testing.F) {
	f.Add("a=/run/a.sock, b=unix:///run/b.sock")
	f.Fuzz(func(t *testing.T, list string) {
		paths, _ := parseSockets(list)
		for name, path := range paths {
			must.True(t, name != "" && name != usualSocket && filepath.IsAbs(path))
		}
	})
}
