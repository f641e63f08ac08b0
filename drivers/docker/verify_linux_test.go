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

func stage(t *testing.T, spec driver.Task, destination string) *driver.Staged {
	replaces := filepath.Join(spec.Dir, destination)
	staged := &driver.Staged{Path: filepath.Join(filepath.Dir(replaces), "staged"), Replaces: replaces}
	must.NoError(t, os.MkdirAll(filepath.Dir(replaces), 0o755))
	must.NoError(t, os.WriteFile(staged.Path, []byte("new\n"), 0o644))
	return staged
}

func TestCommandSeesTheStagedFileWhereTheTaskWillReadIt(t *testing.T) {
	for want, c := range map[string]struct {
		destination string
		config      options
	}{
		"/local/staged":     {"local/conf", options{}},
		"/alloc/staged":     {"../alloc/conf", options{}},
		"/etc/app/staged":   {"local/app/conf", options{"volumes": []string{"local/app:/etc/app:ro"}}},
		"/etc/app.conf":     {"local/conf", options{"mount": []options{{"type": "bind", "source": "local/conf", "target": "/etc/app.conf"}}}},
		"/.reconcile/conf":  {"conf", options{}},
		"/.reconcile/other": {"local/other", options{"volumes": []string{"/srv:/local"}}},
	} {
		spec := newTask(t, c.config)
		var parsed config
		must.NoError(t, spec.Decode(&parsed))
		o, err := parsed.containerFor(spec, driver.Command{Argv: []string{"check", "-c"}, Staged: stage(t, spec, c.destination)})
		must.NoError(t, err)
		must.Eq(t, []string{"check", "-c", want}, append(o.Config.Entrypoint, o.Config.Cmd...))
	}
}

func TestCommandTakesNothingThatIsTheRunningTasks(t *testing.T) {
	spec := newTask(t, options{
		"ports": []string{"http"}, "network_mode": "backend", "ipv4_address": "10.0.0.2", "network_aliases": []string{"web"},
		"labels": options{"proxy.route": "web"},
	})
	spec.Ports = []driver.Port{{Label: "http", Host: 8080}}
	var c config
	must.NoError(t, spec.Decode(&c))
	o, err := c.containerFor(spec, driver.Command{Argv: []string{"true"}})
	must.NoError(t, err)
	must.MapEmpty(t, o.HostConfig.PortBindings)
	must.Nil(t, o.NetworkingConfig)
	must.MapNotContainsKey(t, o.Config.Labels, "proxy.route")
	must.Eq(t, "backend", o.HostConfig.NetworkMode)
}

func TestRunMountsAFileThatIsNotWrittenYetAndLeavesNothing(t *testing.T) {
	podman, state := servers.StartPodman(t), t.TempDir()
	d := open(t, podman.Host, state)
	spec := newTask(t, options{"network_mode": "none", "volumes": []string{"local/conf:/etc/app.conf:ro", "local/later:/etc/later.conf"}})
	spec.User = "12:34"
	var output strings.Builder
	result, err := d.Run(t.Context(), spec, driver.Command{
		Argv:   []string{"sh", "-c", `echo $(id -u) $0; cat $0; exit 3`},
		Staged: stage(t, spec, "local/conf"), Stdout: &output, Stderr: &output,
	})
	must.NoError(t, err)
	must.Eq(t, "12 /etc/app.conf\nnew\n", output.String())
	must.Eq(t, driver.RunResult{Code: 3}, result)
	for dir, want := range map[string]int{filepath.Join(spec.Dir, "local"): 1, state: 0} {
		left, err := os.ReadDir(dir)
		must.NoError(t, err)
		must.Len(t, want, left)
	}
	expectContainers(t, podman, 0)
}

func TestCommandThatADeadDriverLeftIsEndedByTheNext(t *testing.T) {
	podman, state := servers.StartPodman(t), t.TempDir()
	first := open(t, podman.Host, state)
	spec := newTask(t, options{"network_mode": "none"})
	ended := make(chan struct{})
	go func() {
		command := driver.Command{Argv: []string{"sh", "-c", "echo >/local/up; exec sleep 600"}, Stdout: t.Output(), Stderr: t.Output()}
		_, _ = first.Run(t.Context(), spec, command)
		close(ended)
	}()
	eventually(t, func() bool {
		_, err := os.Stat(filepath.Join(spec.Dir, "local/up"))
		return err == nil
	})

	// The first driver stands for one that died: it does nothing until its container is gone.
	open(t, podman.Host, state).endAbandonedRuns()
	eventually(t, func() bool {
		ids, err := podman.Containers(t.Context())
		return err == nil && len(ids) == 0
	})
	<-ended
}
