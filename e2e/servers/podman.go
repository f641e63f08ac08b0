package servers

import (
	"archive/tar"
	"bytes"
	"context"
	"debug/elf"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/moby/moby/client"
	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"
)

// PodmanImage is the one image that a new [Podman] has. It holds busybox, and its
// PATH is /bin:/image. It knows the user app (60010) and the groups app (60020) and staff (60050).
const PodmanImage = "localhost/busybox:test"

// Containers have no cgroup, so that a test also runs inside a container. One that does
// not ask for the host's network may get Podman's bridge all the same. The status of a
// command is kept for exit_command_delay, which a test has to wait out at its end.
const containersConf = `[containers]
cgroups = "disabled"
netns = "host"
default_ulimits = []
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
runtime = "crun"
exit_command_delay = 3
`

// A short name stands for Docker Hub, which no test may reach.
const registriesConf = `[[registry]]
location = "docker.io"
blocked = true
[[registry]]
location = "127.0.0.1"
insecure = true
`

// Podman is a Docker API with storage of its own.
type Podman struct {
	// Host is the value for DOCKER_HOST.
	Host string

	// Client is connected to Host.
	Client *client.Client

	pid    int
	rootFS []byte
}

// StartPodman starts Podman for the length of a test, after which it removes all
// containers. It pulls from registries on 127.0.0.1 without TLS. It skips the test
// unless it runs as root and may make mount namespaces.
func StartPodman(t testing.TB) *Podman {
	t.Helper()
	return startPodman(t, "-m", "")
}

// StartPodmanApart is [StartPodman] in a network namespace of its own, where it may make
// bridges and firewall rules. [Podman.Enter] runs a command there. It skips the test if the
// host allows no such namespace.
func StartPodmanApart(t testing.TB) *Podman {
	t.Helper()
	Require(t, "ip")
	Require(t, "iptables")
	const probe = "ip link add name br0 type bridge && ip link add name v0 type veth peer name v1 && " +
		"iptables -t nat -A OUTPUT -p tcp -m multiport --dports 1 -m comment --comment c -j DNAT --to-destination 127.0.0.2"
	if out, err := exec.Command("unshare", "-n", "sh", "-c", probe).CombinedOutput(); err != nil {
		t.Skipf("Podman's bridge needs a network namespace with NAT: %v: %s", err, out)
	}
	// The network's plugins keep their state in fixed folders.
	return startPodman(t, "-mn", "ip link set lo up && mount -t tmpfs none /run && mount -t tmpfs none /var/lib || exit; ")
}

// Enter has a command that is yet to start run in Podman's network namespace.
func (p *Podman) Enter(cmd *exec.Cmd) *exec.Cmd {
	inside := exec.Command("nsenter", append([]string{"--net", "--target", strconv.Itoa(p.pid), cmd.Path}, cmd.Args[1:]...)...)
	inside.Dir, inside.Env = cmd.Dir, cmd.Env
	return inside
}

func startPodman(t testing.TB, namespaces, prepare string) *Podman {
	t.Helper()
	podman, busybox := Require(t, "podman"), Require(t, "busybox")
	Require(t, "crun")
	if os.Geteuid() != 0 {
		t.Skip("Podman is tested as root only")
	}
	if out, err := exec.Command("unshare", "-m", "true").CombinedOutput(); err != nil {
		t.Skipf("Podman needs a mount namespace: %v: %s", err, out)
	}

	// The name of a test's own folder is too long for a socket.
	dir, err := os.MkdirTemp("", "podman")
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, os.RemoveAll(dir)) })
	in := func(name string) string { return filepath.Join(dir, name) }
	must.NoError(t, os.WriteFile(in("containers.conf"), []byte(containersConf), 0o600))
	must.NoError(t, os.WriteFile(in("registries.conf"), []byte(registriesConf), 0o600))
	log, err := os.Create(in("log"))
	must.NoError(t, err)
	defer log.Close()

	// crun refuses a host with hybrid cgroups, so Podman's own view hides the second kind.
	// Like a service's, it has what the host mounts later below a shared mount.
	p := &Podman{Host: "unix://" + in("sock")}
	cmd := exec.Command("unshare", namespaces, "--propagation", "slave", "sh", "-c", prepare+`umount /sys/fs/cgroup/unified 2>/dev/null; exec "$@"`, "sh",
		podman, "--root", in("root"), "--runroot", in("run"), "--tmpdir", in("tmp"), "--network-config-dir", in("networks"),
		"--storage-driver", "vfs", "system", "service", "--time", "0", p.Host)
	cmd.Env = append(os.Environ(), "CONTAINERS_CONF="+in("containers.conf"), "CONTAINERS_REGISTRIES_CONF="+in("registries.conf"), "NO_PROXY=*")
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	p.Client, err = client.New(client.WithHost(p.Host))
	must.NoError(t, err)
	must.NoError(t, cmd.Start())
	p.pid = cmd.Process.Pid
	t.Cleanup(func() {
		if err := p.removeContainers(); err != nil {
			t.Errorf("remove Podman's containers: %v", err)
		}
		_ = p.Client.Close()
		_ = cmd.Process.Signal(syscall.SIGKILL) // it would wait for idle connections
		_ = cmd.Wait()
		if text, _ := os.ReadFile(in("log")); t.Failed() {
			t.Logf("Podman's log:\n%s", text[max(0, len(text)-4096):])
		}
		eventually(t, func() bool { return !mentioned(dir) }) // a container's monitor tidies up after it
	})
	eventually(t, func() bool {
		_, err := p.Client.Ping(t.Context(), client.PingOptions{})
		return err == nil
	})

	p.rootFS = rootFS(t, busybox)
	p.AddImage(t, PodmanImage)
	return p
}

// AddImage adds an image like [PodmanImage], with further Dockerfile instructions.
func (p *Podman) AddImage(t testing.TB, name string, instructions ...string) {
	t.Helper()
	source := client.ImageImportSource{Source: bytes.NewReader(p.rootFS), SourceName: "-"}
	progress, err := p.Client.ImageImport(t.Context(), source, name, client.ImageImportOptions{Changes: append(instructions, "ENV PATH=/bin:/image")})
	must.NoError(t, err)
	defer progress.Close()
	_, err = io.Copy(io.Discard, progress)
	must.NoError(t, err)
}

// Containers returns the IDs of all containers, running or not.
func (p *Podman) Containers(ctx context.Context) ([]string, error) {
	list, err := p.Client.ContainerList(ctx, client.ContainerListOptions{All: true})
	var ids []string
	for _, c := range list.Items {
		ids = append(ids, c.ID)
	}
	return ids, err
}

func (p *Podman) removeContainers() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	ids, err := p.Containers(ctx)
	for _, id := range ids {
		_, _ = p.Client.ContainerKill(ctx, id, client.ContainerKillOptions{Signal: "SIGKILL"}) // it may have exited
	}
	// Newest first, as a container goes before the one whose network it has joined.
	for _, id := range slices.Backward(ids) {
		if _, failed := p.Client.ContainerRemove(ctx, id, client.ContainerRemoveOptions{Force: true}); failed != nil {
			err = failed
		}
	}
	return err
}

func eventually(t testing.TB, holds func() bool) {
	t.Helper()
	must.Wait(t, wait.InitialSuccess(wait.BoolFunc(holds), wait.Timeout(time.Minute), wait.Gap(20*time.Millisecond)))
}

// mentioned reports whether any process has text in its command line.
func mentioned(text string) bool {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline") // the pattern is valid
	for _, file := range files {
		if line, _ := os.ReadFile(file); bytes.Contains(line, []byte(text)) {
			return true
		}
	}
	return false
}

// rootFS returns a tar of busybox and a link for each of its commands.
func rootFS(t testing.TB, busybox string) []byte {
	program, err := os.ReadFile(busybox)
	must.NoError(t, err)
	parsed, err := elf.NewFile(bytes.NewReader(program))
	must.NoError(t, err)
	must.Nil(t, parsed.Section(".interp"), must.Sprint("busybox is not linked statically: install busybox-static"))
	commands, err := exec.Command(busybox, "--list").Output()
	must.NoError(t, err)

	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	must.NoError(t, w.WriteHeader(&tar.Header{Name: "bin/", Typeflag: tar.TypeDir, Mode: 0o755}))
	must.NoError(t, w.WriteHeader(&tar.Header{Name: "bin/busybox", Mode: 0o755, Size: int64(len(program))}))
	_, err = w.Write(program)
	must.NoError(t, err)
	for name := range strings.FieldsSeq(string(commands)) {
		if name != "busybox" {
			must.NoError(t, w.WriteHeader(&tar.Header{Name: "bin/" + name, Typeflag: tar.TypeSymlink, Linkname: "busybox"}))
		}
	}
	must.NoError(t, w.WriteHeader(&tar.Header{Name: "etc/", Typeflag: tar.TypeDir, Mode: 0o755}))
	for _, file := range [][2]string{
		{"etc/passwd", "root:x:0:0::/:/bin/sh\napp:x:60010:60020::/:/bin/sh\n"},
		{"etc/group", "root:x:0:\napp:x:60020:\nstaff:x:60050:\n"},
	} {
		must.NoError(t, w.WriteHeader(&tar.Header{Name: file[0], Mode: 0o644, Size: int64(len(file[1]))}))
		_, err = io.WriteString(w, file[1])
		must.NoError(t, err)
	}
	must.NoError(t, w.Close())
	return archive.Bytes()
}
