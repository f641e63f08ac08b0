package docker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/moby/moby/api/types/container"
	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/plugins/driver"
)

// inFrontOf returns the address of a proxy for Podman. It passes on each request that intercept has not answered.
func inFrontOf(t *testing.T, podman *servers.Podman, intercept func(http.ResponseWriter, *http.Request) (answered bool)) string {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "podman"})
	proxy.Transport = &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(podman.Host, "unix://"))
	}}
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		if !intercept(w, r) {
			proxy.ServeHTTP(w, r)
		}
	})
}

func TestStartingAndStopping(t *testing.T) {
	t.Parallel()
	podman, ctx := servers.StartPodman(t), t.Context()
	const image = "localhost/app:test"
	podman.AddImage(t, image, "USER app", "STOPSIGNAL SIGQUIT")

	t.Run("the image's signal stops a task unless the job names one", func(t *testing.T) {
		for signal, want := range map[string]string{"": "QUIT", "SIGTERM": "TERM"} {
			state := t.TempDir()
			first := open(t, podman.Host, state)
			spec := newTask(t, shell(`for s in QUIT TERM; do trap "echo $s; exit" $s; done; echo up; while :; do sleep 0.1; done`, options{"image": image}))
			_, err := start(t, first, spec)
			must.NoError(t, err)
			eventually(t, func() bool { return stdout(spec) != "" })
			must.NoError(t, first.Close())

			d := open(t, podman.Host, state)
			must.NoError(t, d.Stop(ctx, spec.ID, signal, time.Minute))
			must.NoError(t, d.Forget(ctx, spec.ID))
			must.StrHasSuffix(t, "up\n"+want+"\n", stdout(spec))
		}
	})
	t.Run("users are the image's", func(t *testing.T) {
		d := open(t, podman.Host, t.TempDir())
		resolve := func(user string, config options) (driver.User, error) {
			spec := newTask(t, config)
			spec.User = user
			defer func() { must.NoError(t, d.Forget(ctx, spec.ID)) }()
			defer expectContainers(t, podman, 0)
			return d.ResolveUser(ctx, spec)
		}
		for user, want := range map[string][2]int{"": {60010, 60020}, "app:staff": {60010, 60050}, "7:8": {7, 8}, "7": {7, 0}} {
			got, err := resolve(user, options{"image": image})
			must.NoError(t, err)
			must.Eq(t, want, [2]int{got.UID, got.GID})
		}
		got, err := resolve("", options{})
		must.NoError(t, err)
		must.Eq(t, driver.User{}, got)
		got, err = resolve("7", options{"userns_mode": "auto"})
		must.NoError(t, err)
		must.Eq(t, driver.User{UID: -1, GID: -1}, got)
		_, err = resolve("daemon", options{})
		must.ErrorIs(t, err, driver.ErrFatal)
		must.ErrorContains(t, err, `/etc/passwd does not have "daemon"`)
	})
	t.Run("USER and LOGNAME name the user unless the image or the job sets them", func(t *testing.T) {
		const withUser = "localhost/with-user:test"
		podman.AddImage(t, withUser, "ENV USER=image")
		d := open(t, podman.Host, t.TempDir())
		for _, c := range []struct {
			image, user, want string
			env               []string
		}{
			{image, "", "app app", nil}, {image, "60010:7", "app app", nil}, {image, "4242", "4242 job", []string{"LOGNAME=job"}}, {withUser, "", "image root", nil},
		} {
			spec := newTask(t, shell(`echo "$USER $LOGNAME"`, options{"image": c.image}))
			spec.User, spec.Env = c.user, c.env
			must.Eq(t, c.want+"\n", complete(t, d, spec))
		}
		expectContainers(t, podman, 0)
	})
	t.Run("a busy daemon is asked again", func(t *testing.T) {
		var creates, starts atomic.Int32
		d := open(t, inFrontOf(t, podman, func(w http.ResponseWriter, r *http.Request) bool {
			busy := strings.HasSuffix(r.URL.Path, "/create") && creates.Add(1) == 1 || strings.HasSuffix(r.URL.Path, "/start") && starts.Add(1) == 1
			if busy {
				answer(w, http.StatusInternalServerError, "context deadline exceeded")
			}
			return busy
		}), t.TempDir())
		spec := newTask(t, shell("echo ran", options{}))
		for range 2 {
			_, err := d.Start(ctx, spec)
			must.ErrorIs(t, err, driver.ErrRetry)
		}
		must.Eq(t, "ran\n", complete(t, d, spec))
		expectContainers(t, podman, 0)
	})
	t.Run("a seccomp file applies", func(t *testing.T) {
		spec := newTask(t, shell("mkdir /x 2>/dev/null || echo refused", options{"security_opt": []string{"seccomp=local/p.json"}}))
		profile := `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"}]}`
		must.NoError(t, os.WriteFile(filepath.Join(spec.Dir, "local/p.json"), []byte(profile), 0o600))
		must.Eq(t, "refused\n", complete(t, open(t, podman.Host, t.TempDir()), spec))
	})
}

func TestASourceThatIsSwappedDuringAStartReachesNothingOutside(t *testing.T) {
	t.Parallel()
	// Podman sees what is mounted later below shared only.
	shared, unshared := t.TempDir(), t.TempDir()
	for dir, propagation := range map[string]uintptr{shared: syscall.MS_SHARED, unshared: syscall.MS_PRIVATE} {
		if err := syscall.Mount("none", dir, "tmpfs", 0, ""); err != nil {
			t.Skipf("cannot mount: %v", err)
		}
		t.Cleanup(func() { must.NoError(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
		must.NoError(t, syscall.Mount("", dir, "", propagation, ""))
	}
	podman, outside := servers.StartPodman(t), t.TempDir()
	fill := func(dir, text string) {
		must.NoError(t, os.MkdirAll(dir+"/b", 0o755))
		must.NoError(t, os.WriteFile(dir+"/b/f", []byte(text), 0o644))
	}
	fill(outside, "outside\n")

	for _, c := range []struct{ name, disk, folder, during string }{
		{"pinned", shared, "../alloc/a", "/start"},
		{"pinned in a neighbour's folder", shared, "../other/local/a", "/create"},
		{"watched", unshared, "../alloc/a", "/start"},
	} {
		t.Run(c.name, func(t *testing.T) {
			spec := newTask(t, shell("cat /b/f /f", options{
				"volumes": []string{c.folder + "/b:/b:ro"}, "mount": []options{{"type": "bind", "source": c.folder + "/b/f", "target": "/f"}},
			}))
			// As in a data directory, the task's folders and the driver's share a file system.
			data, err := os.MkdirTemp(c.disk, "")
			must.NoError(t, err)
			spec.Dir, spec.AllocDir = data+"/group/task", data+"/group/alloc"
			for _, dir := range []string{spec.Dir, spec.AllocDir, data + "/state"} {
				must.NoError(t, os.MkdirAll(dir, 0o755))
			}
			folder := filepath.Join(spec.Dir, c.folder)
			fill(folder, "inside\n")
			var swapped atomic.Bool
			d := open(t, inFrontOf(t, podman, func(_ http.ResponseWriter, r *http.Request) bool {
				if strings.HasSuffix(r.URL.Path, c.during) && !swapped.Swap(true) {
					test.NoError(t, errors.Join(os.Rename(folder, folder+".old"), os.Symlink(outside, folder)))
				}
				return false
			}), data+"/state")

			if c.disk == unshared {
				_, err := d.Start(t.Context(), spec)
				must.ErrorIs(t, err, errSwapped)
				expectContainers(t, podman, 0)
				must.NoError(t, errors.Join(os.Remove(folder), os.Rename(folder+".old", folder)))
			}
			must.Eq(t, "inside\ninside\n", complete(t, d, spec))
			must.True(t, swapped.Load())
			left, err := os.ReadDir(data + "/state")
			must.NoError(t, err)
			must.SliceEmpty(t, left)
		})
	}
}

func TestAWatchSeesASwapThatWasUndone(t *testing.T) {
	top := t.TempDir()
	must.NoError(t, os.MkdirAll(top+"/a/b", 0o755))
	w, err := newPathWatch()
	must.NoError(t, err)
	defer w.close()
	must.NoError(t, w.add(top, "a/b"))
	must.NoError(t, errors.Join(os.Mkdir(top+"/a/c", 0o755), os.Rename(top+"/a/c", top+"/b")))
	must.False(t, w.changed())
	must.NoError(t, errors.Join(os.Rename(top+"/a", top+"/x"), os.Rename(top+"/x", top+"/a")))
	must.True(t, w.changed())
}

// fakeDocker has one image, whose pulls fail with a message, and refuses each container after showing it to created.
func fakeDocker(t *testing.T, pullError string, created func(container.CreateRequest)) string {
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case strings.HasSuffix(path, "/containers/create"):
			var request container.CreateRequest
			test.NoError(t, json.NewDecoder(r.Body).Decode(&request))
			created(request)
			answer(w, http.StatusBadRequest, "no")
		case strings.HasSuffix(path, "/images/create"):
			answer(w, http.StatusInternalServerError, pullError)
		case strings.Contains(path, "/containers/"):
			answer(w, http.StatusNotFound, "no such container")
		default:
			answer(w, http.StatusOK, "")
		}
	})
}

func TestWhatDockerIsAskedFor(t *testing.T) {
	requests := make(chan container.CreateRequest, 1)
	d := open(t, fakeDocker(t, "", func(r container.CreateRequest) { requests <- r }), t.TempDir())
	spec := newTask(t, options{
		"security_opt":      []string{"seccomp=local/p.json", "seccomp=unconfined", `seccomp={"b":2}`, "no-new-privileges"},
		"memory_hard_limit": 64, "port_map": options{"admin-ui": 8080},
	})
	spec.Ports, spec.Env = []driver.Port{{Label: "admin-ui", Host: 2001}}, []string{"NOMAD_PORT_admin_ui=2001"}
	must.NoError(t, os.WriteFile(filepath.Join(spec.Dir, "local/p.json"), []byte("{\"a\": 1}\n"), 0o600))
	_, err := d.Start(t.Context(), spec)
	must.ErrorIs(t, err, driver.ErrFatal)

	must.Eq(t, 1, len(requests))
	got := <-requests
	must.Eq(t, []string{`seccomp={"a":1}`, "seccomp=unconfined", `seccomp={"b":2}`, "no-new-privileges"}, got.HostConfig.SecurityOpt)
	must.Eq(t, []int64{64 << 20, 64 << 20}, []int64{got.HostConfig.Memory, got.HostConfig.MemorySwap})
	must.Eq(t, []string{"NOMAD_PORT_admin_ui=8080", "LOGNAME=root", "USER=root"}, got.Env)
}

func TestNoValueIsInAnErrorOrOnDisk(t *testing.T) {
	const secret = `canary"\`
	auth := options{"username": "u", "password": secret}
	state, log := t.TempDir(), new(bytes.Buffer)
	d := open(t, fakeDocker(t, fmt.Sprintf("bad password %s, or %[1]q", secret), func(container.CreateRequest) {}), state)
	d.log = hclog.New(&hclog.LoggerOptions{Output: log, Level: hclog.Trace})
	d.pullWait = time.Minute
	for _, config := range []options{
		{"image": secret}, {"image": "canary", "auth": auth}, {"image": "app", "auth": auth, "force_pull": true},
		{"image_pull_timeout": secret}, {"ulimit": options{"nofile": secret}}, {"dns_servers": []string{secret}},
		{"mac_address": secret}, {"ipv4_address": secret}, {"security_opt": []string{"seccomp=" + secret}},
		{"volumes": []string{secret}}, {"volumes": []string{"local/canary:/canary"}}, {"volumes": []string{"local/canary/canary:/canary"}},
		{"mount": []options{{"type": secret, "target": secret}}}, {"args": []string{secret}, "labels": options{"a": secret}},
	} {
		spec := newTask(t, config)
		spec.Env = []string{"PW=" + secret}
		must.NoError(t, os.WriteFile(filepath.Join(spec.Dir, "local/canary"), nil, 0o600))
		_, err := d.Start(t.Context(), spec)
		must.Error(t, err)
		test.StrNotContains(t, err.Error(), "canary")
	}
	must.StrContains(t, log.String(), "already here")
	stored := 0
	must.NoError(t, filepath.WalkDir(state, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := os.ReadFile(path)
		stored++
		log.Write(text)
		return err
	}))
	must.Positive(t, stored)
	must.StrNotContains(t, log.String(), "canary")
}

func FuzzFindAccount(f *testing.F) {
	f.Add("root:x:0:0::/:/bin/sh\nother:x:bad:1\n", uint16(7), uint16(8))
	f.Add(":::\r\n\x00", uint16(0), uint16(65535))
	f.Fuzz(func(t *testing.T, before string, id, group uint16) {
		before = strings.ReplaceAll(before, "app", "")
		if strings.Contains(before, "app") {
			t.Skip()
		}
		isApp := func(a account) bool { return a.name == "app" }
		_, found, err := findAccount(strings.NewReader(before), isApp)
		must.NoError(t, err)
		must.False(t, found)

		line := strings.NewReader(fmt.Sprintf("\napp:x:%d:%d::/:\napp:x:1:1", id, group))
		got, found, err := findAccount(io.MultiReader(strings.NewReader(before), line), isApp)
		must.NoError(t, err)
		must.True(t, found && got == account{"app", int(id), int(group)})
	})
}
