package docker

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/registry"
	"github.com/moby/moby/client"
	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/driver/drivertest"
)

const password = "pa:ss-canary"

// The test binary is also the plugin.
func TestMain(m *testing.M) {
	if len(os.Args) != 2 || os.Args[1] != "serve" {
		os.Setenv("GORACE", "atexit_sleep_ms=0") // or each plugin takes a second to exit
		os.Exit(m.Run())
	}
	if err := driver.Serve(Plugin()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func TestConformance(t *testing.T) {
	podman := servers.StartPodman(t)
	t.Setenv("DOCKER_HOST", podman.Host)
	t.Setenv("RECONCILE_DOCKER_SAMPLE_IMAGE", servers.PodmanImage)
	drivertest.Run(t, os.Args[0], "serve")
	expectContainers(t, podman, 0)
}

func expectContainers(t *testing.T, podman *servers.Podman, n int) {
	t.Helper()
	ids, err := podman.Containers(t.Context())
	must.NoError(t, err)
	must.Len(t, n, ids)
}

func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	must.Wait(t, wait.InitialSuccess(wait.BoolFunc(holds), wait.Timeout(time.Minute), wait.Gap(20*time.Millisecond)))
}

// open returns a driver in this process.
func open(t *testing.T, host, stateDir string) *docker {
	api, err := client.New(client.WithHost(host))
	must.NoError(t, err)
	d := newDocker(api, driver.Env{StateDir: stateDir, Logger: hclog.New(&hclog.LoggerOptions{Output: t.Output()})})
	d.authFiles = func() []string { return nil }
	t.Cleanup(func() { must.NoError(t, d.Close()) })
	return d
}

type options = map[string]any

func newTask(t *testing.T, config options) driver.Task {
	if config["image"] == nil {
		config["image"] = servers.PodmanImage
	}
	encoded, err := json.Marshal(config)
	must.NoError(t, err)
	root := filepath.Join(t.TempDir(), "data é")
	spec := driver.Task{
		ID: rand.Text(), Name: "job/group.0/task", Config: encoded,
		Dir: filepath.Join(root, "task"), AllocDir: filepath.Join(root, "alloc"), Logs: driver.Logs{Dir: filepath.Join(root, "logs")},
	}
	for _, dir := range []string{"task/local", "task/secrets", "alloc"} {
		must.NoError(t, os.MkdirAll(filepath.Join(root, dir), 0o755))
	}
	return spec
}

func shell(script string, config options) options {
	config["command"], config["args"] = "sh", []string{"-c", script}
	return config
}

func start(t *testing.T, d *docker, spec driver.Task) (status driver.Status, err error) {
	eventually(t, func() bool {
		status, err = d.Start(t.Context(), spec)
		return !errors.Is(err, errPulling)
	})
	return status, err
}

func stdout(spec driver.Task) string {
	text, _ := os.ReadFile(filepath.Join(spec.Logs.Dir, "stdout.0"))
	return string(text)
}

// complete runs a task to its end and returns its output.
func complete(t *testing.T, d *docker, spec driver.Task) string {
	t.Helper()
	_, err := start(t, d, spec)
	must.NoError(t, err)
	exit, err := d.Wait(t.Context(), spec.ID)
	must.NoError(t, err)
	must.NoError(t, d.Forget(t.Context(), spec.ID))
	must.Zero(t, exit.Code, must.Sprint(stdout(spec)))
	return stdout(spec)
}

func TestOptionsReachTheContainer(t *testing.T) {
	d := open(t, servers.StartPodman(t).Host, t.TempDir())
	spec := newTask(t, shell(`exec 2>&1; echo $PATH $PWD $(hostname) $(id -u) $(id -G) $(ulimit -n); cat /etc/app/a /b; grep -h 203.0.113 /etc/hosts /etc/resolv.conf
		touch /etc/app/x /x 2>/dev/null; ls /etc/app; grep -c ' /scratch.* tmpfs' /proc/mounts`, options{
		"work_dir": "/local", "hostname": "box", "group_add": []string{"77"}, "ulimit": options{"nofile": "100:200", "nproc": "500"},
		"volumes": []string{"local/conf:/etc/app:ro"}, "readonly_rootfs": true, "tmpfs": []string{"/scratch1"},
		"mount":       []options{{"type": "bind", "source": "../alloc/b", "target": "/b"}, {"type": "tmpfs", "target": "/scratch2"}},
		"dns_servers": []string{"203.0.113.1"}, "extra_hosts": []string{"db:203.0.113.2"}, "network_mode": "host",
	}))
	spec.User = "12:34"
	must.NoError(t, os.Mkdir(filepath.Join(spec.Dir, "local/conf"), 0o755))
	must.NoError(t, os.Chmod(filepath.Join(spec.Dir, "local/conf"), 0o777))
	must.NoError(t, os.WriteFile(filepath.Join(spec.Dir, "local/conf/a"), []byte("A\n"), 0o644))
	must.NoError(t, os.WriteFile(filepath.Join(spec.AllocDir, "b"), []byte("B\n"), 0o644))
	must.Eq(t, "/bin:/image /local box 12 34 77 65530 100\nA\nB\n203.0.113.2\tdb\nnameserver 203.0.113.1\na\n2\n", complete(t, d, spec))

	must.Eq(t, "a\nb", strings.ReplaceAll(complete(t, d, newTask(t, shell(`test -t 1 && printf 'a\nb'`, options{"tty": true}))), "\r", ""))
}

func TestATaskThatCannotStartFailsForGoodAndLeavesNoContainer(t *testing.T) {
	podman := servers.StartPodman(t)
	d := open(t, podman.Host, t.TempDir())
	for want, config := range map[string]options{
		"/absent":     {"command": "/absent"},
		"CAP_NOTHING": {"command": "true", "cap_add": []string{"nothing"}},
	} {
		_, err := d.Start(t.Context(), newTask(t, config))
		must.ErrorIs(t, err, driver.ErrFatal)
		must.ErrorContains(t, err, want)
	}
	expectContainers(t, podman, 0)
}

func TestOutputIsCopiedOnceAcrossManyDrivers(t *testing.T) {
	podman, state := servers.StartPodman(t), t.TempDir()
	spec := newTask(t, shell(`i=0; until [ -e /alloc/end ]; do seq $i $((i+199)); i=$((i+200)); sleep 0.05; done; head -c 40000 /dev/zero | tr '\0' x`, options{}))
	for range 5 {
		d := open(t, podman.Host, state)
		before := len(stdout(spec))
		_, err := start(t, d, spec)
		must.NoError(t, err)
		eventually(t, func() bool { return len(stdout(spec)) > before })
		must.NoError(t, d.Close())
	}
	must.NoError(t, os.WriteFile(filepath.Join(spec.AllocDir, "end"), nil, 0o644))
	lines := strings.Split(complete(t, open(t, podman.Host, state), spec), "\n")
	last := len(lines) - 1
	for i, line := range lines[:last] {
		must.Eq(t, fmt.Sprint(i), line)
	}
	must.Zero(t, last%200)
	must.Eq(t, strings.Repeat("x", 40000), lines[last])
}

func TestBurstOfOutputJustBeforeTheExitIsKeptWhole(t *testing.T) {
	const count = 30_000
	d := open(t, servers.StartPodman(t).Host, t.TempDir())
	spec := newTask(t, shell(fmt.Sprintf(`echo 0; until [ -e /alloc/end ]; do sleep 0.05; done; seq %d`, count), options{}))
	_, err := start(t, d, spec)
	must.NoError(t, err)
	eventually(t, func() bool { return stdout(spec) != "" })
	must.NoError(t, os.WriteFile(filepath.Join(spec.AllocDir, "end"), nil, 0o644))
	lines := strings.Fields(complete(t, d, spec))
	for i, line := range lines {
		must.Eq(t, fmt.Sprint(i), line)
	}
	must.Eq(t, count+1, len(lines))
}

func TestRecovery(t *testing.T) {
	podman, ctx := servers.StartPodman(t), t.Context()
	next := func() *docker { return open(t, podman.Host, t.TempDir()) }
	first, spec := next(), newTask(t, shell("sleep 1000", options{}))
	spec.Logs = driver.Logs{} // so that only Start can have written to the state folder
	status, err := start(t, first, spec)
	must.NoError(t, err)
	must.NoError(t, first.Close())

	t.Run("another task's handle finds nothing", func(t *testing.T) {
		_, err := next().Recover(ctx, "other", status.Handle)
		must.ErrorIs(t, err, driver.ErrGone)
	})
	t.Run("an unreachable daemon does not mean gone", func(t *testing.T) {
		absent := "unix://" + filepath.Join(t.TempDir(), "s")
		_, err := open(t, absent, t.TempDir()).Recover(ctx, spec.ID, status.Handle)
		must.ErrorIs(t, err, driver.ErrRetry)
		_, err = open(t, absent, first.dir).Recover(ctx, spec.ID, nil)
		must.ErrorIs(t, err, driver.ErrRetry)
		must.ErrorIs(t, open(t, absent, first.dir).Forget(ctx, spec.ID), driver.ErrRetry)
	})
	t.Run("nor does another daemon's ignorance, while the process lives", func(t *testing.T) {
		other := open(t, serve(t, func(w http.ResponseWriter, _ *http.Request) { answer(w, http.StatusNotFound, "no such container") }), t.TempDir())
		_, err := other.Recover(ctx, spec.ID, status.Handle)
		must.ErrorIs(t, err, driver.ErrRetry)
		must.ErrorContains(t, err, "DOCKER_HOST")
	})
	t.Run("a newer handle is refused", func(t *testing.T) {
		_, err := next().Recover(ctx, spec.ID, []byte(`{"format":2}`))
		must.ErrorContains(t, err, "newer")
	})
	t.Run("a container that was never started is removed", func(t *testing.T) {
		cut := newTask(t, options{})
		request, err := (&config{Image: servers.PodmanImage, Command: "true"}).container(cut)
		must.NoError(t, err)
		_, err = podman.Client.ContainerCreate(ctx, request)
		must.NoError(t, err)
		_, err = next().Recover(ctx, cut.ID, nil)
		must.ErrorIs(t, err, driver.ErrGone)
		expectContainers(t, podman, 1)
	})
	t.Run("a renamed container is found by its ID, and its removal is an exit", func(t *testing.T) {
		_, err := podman.Client.ContainerRename(ctx, namePrefix+spec.ID, client.ContainerRenameOptions{NewName: "renamed"})
		must.NoError(t, err)
		d := next()
		again, err := d.Recover(ctx, spec.ID, status.Handle)
		must.NoError(t, err)
		must.Eq(t, status, again)

		_, err = podman.Client.ContainerKill(ctx, "renamed", client.ContainerKillOptions{Signal: "SIGKILL"})
		must.NoError(t, err)
		must.NoError(t, d.remove(ctx, "renamed"))
		exit, err := d.Wait(ctx, spec.ID)
		must.NoError(t, err)
		must.NonZero(t, exit.Code)
		_, err = next().Recover(ctx, spec.ID, status.Handle)
		must.ErrorIs(t, err, driver.ErrGone)
		must.NoError(t, d.Forget(ctx, spec.ID))
	})
}

func TestATaskThatNeverReachedTheDaemonCanBeGivenUp(t *testing.T) {
	d, spec := open(t, "unix://"+filepath.Join(t.TempDir(), "s"), t.TempDir()), newTask(t, options{})
	_, err := d.Start(t.Context(), spec)
	must.ErrorIs(t, err, driver.ErrRetry)
	must.ErrorContains(t, err, "failed to connect")

	_, err = d.Recover(t.Context(), spec.ID, nil)
	must.ErrorIs(t, err, driver.ErrGone)
	must.NoError(t, d.Forget(t.Context(), spec.ID))
}

func TestPulls(t *testing.T) {
	podman, addr, ctx := servers.StartPodman(t), servers.StartRegistry(t, "app", password), t.Context()
	credentials, err := authconfig.Encode(registry.AuthConfig{Username: "app", Password: password})
	must.NoError(t, err)
	for _, image := range []string{addr + "/app:1", addr + "/app:latest"} {
		_, err = podman.Client.ImageTag(ctx, client.ImageTagOptions{Source: servers.PodmanImage, Target: image})
		must.NoError(t, err)
		progress, err := podman.Client.ImagePush(ctx, image, client.ImagePushOptions{RegistryAuth: credentials})
		must.NoError(t, err)
		must.NoError(t, progress.Wait(ctx))
		_, err = podman.Client.ImageRemove(ctx, image, client.ImageRemoveOptions{})
		must.NoError(t, err)
	}
	d := open(t, podman.Host, t.TempDir())
	good := options{"username": "app", "password": password}
	task := func(image string, config options) driver.Task {
		config["image"] = image
		return newTask(t, shell("echo ran", config))
	}

	t.Run("a denial or a missing image is fatal", func(t *testing.T) {
		for want, spec := range map[string]driver.Task{
			"no auth or registry_auth": task(addr+"/app:1", options{}),
			"unauthorized":             task(addr+"/app:1", options{"auth": options{"username": "app", "password": "wrong-canary"}}),
			"manifest unknown":         task(addr+"/app:2", options{"auth": good}),
		} {
			_, err := start(t, d, spec)
			must.ErrorIs(t, err, driver.ErrFatal)
			must.ErrorContains(t, err, want)
			must.StrNotContains(t, err.Error(), "canary")
		}
	})
	t.Run("with registry_auth", func(t *testing.T) {
		spec := task(addr+"/app:1", options{})
		spec.RegistryAuth = []string{writeAuth(t, spec, "other", "example.com", "x:y"), writeAuth(t, spec, "ours", addr, "app:"+password)}
		must.Eq(t, "ran\n", complete(t, d, spec))
	})
	t.Run("with the host's login", func(t *testing.T) {
		d, spec := open(t, podman.Host, t.TempDir()), task(addr+"/app:1", options{"force_pull": true})
		d.authFiles = func() []string { return []string{writeAuth(t, spec, "host", addr, "app:"+password)} }
		must.Eq(t, "ran\n", complete(t, d, spec))
	})
	t.Run("an image that is here is pulled only by force", func(t *testing.T) {
		must.Eq(t, "ran\n", complete(t, d, task(addr+"/app:1", options{})))
		_, err := start(t, d, task(addr+"/app:1", options{"force_pull": true}))
		must.ErrorIs(t, err, driver.ErrFatal)
	})
	t.Run("with auth, and latest still starts when its pull fails", func(t *testing.T) {
		must.Eq(t, "ran\n", complete(t, d, task(addr+"/app", options{"auth": good})))
		must.Eq(t, "ran\n", complete(t, d, task(addr+"/app", options{})))
	})
	t.Run("a slow pull is shared and outlasts the calls", func(t *testing.T) {
		var manifests atomic.Int32
		held, release := context.WithCancel(ctx)
		proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: addr})
		slow := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.Contains(r.URL.Path, "/manifests/") {
				manifests.Add(1)
				<-held.Done()
			}
			proxy.ServeHTTP(w, r)
		}))
		defer slow.Close()
		defer release()

		d := open(t, podman.Host, t.TempDir())
		d.pullWait = 10 * time.Millisecond
		image := slow.Listener.Addr().String() + "/app:1"
		specs := []driver.Task{task(image, options{"auth": good, "force_pull": true}), task(image, options{"auth": good})}
		for range 3 {
			for _, spec := range specs {
				call, cancel := context.WithCancel(ctx)
				_, err := d.Start(call, spec)
				cancel()
				must.ErrorIs(t, err, driver.ErrRetry)
				must.ErrorContains(t, err, "still pulling")
			}
			eventually(t, func() bool { return manifests.Load() > 0 })
		}
		release()
		for _, spec := range specs {
			must.Eq(t, "ran\n", complete(t, d, spec))
		}
		must.Eq(t, 1, manifests.Load())
	})
}

func writeAuth(t *testing.T, spec driver.Task, name, server, pair string) string {
	path := filepath.Join(spec.Dir, "secrets", name)
	content := fmt.Appendf(nil, `{"auths": {%q: {"auth": %q}}}`, server, base64.StdEncoding.EncodeToString([]byte(pair)))
	must.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return "tcp://" + server.Listener.Addr().String()
}

func answer(w http.ResponseWriter, status int, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(options{"message": message})
}

func TestProgramUnderAShellGetsTheStopSignal(t *testing.T) {
	d := open(t, servers.StartPodman(t).Host, t.TempDir())
	const program = `trap "sleep 0.2; echo clean; exit" TERM; echo up; while :; do sleep 0.05; done`
	for name, init := range map[string]bool{"as process 1": false, "below an init": true} {
		t.Run(name, func(t *testing.T) {
			spec := newTask(t, shell(`sh -c '`+program+`'; exit 5`, options{"init": init}))
			_, err := start(t, d, spec)
			if init && err != nil && strings.Contains(err.Error(), "catatonit") {
				t.Skip("Podman's init is not installed")
			}
			must.NoError(t, err)
			eventually(t, func() bool { return stdout(spec) == "up\n" })
			must.NoError(t, d.Stop(t.Context(), spec.ID, "", time.Minute))
			exit, err := d.Wait(t.Context(), spec.ID)
			must.NoError(t, err)
			must.Eq(t, "up\nclean\n", stdout(spec))
			must.True(t, exit.Code == 5 && !exit.Forced)
		})
	}
}

func TestScriptThatAHungDaemonNeverStartedWasNotRun(t *testing.T) {
	d := open(t, serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}), t.TempDir())
	d.tasks["a"] = &task{d: d, id: "a", container: "c"}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err := d.Script(ctx, "a", []string{"true"})
	must.ErrorIs(t, err, driver.ErrNotRun)
}
