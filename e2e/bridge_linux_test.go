package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/moby/moby/client"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

// In bridgeGroup, front is on a mapped port, and passes each request on to back over localhost.
const bridgeGroup = `
network {
  mode     = "bridge"
  hostname = "shop-${NOMAD_ALLOC_INDEX}"
  dns { servers = ["127.0.0.53"] }
  port "http" {
    static = 8080
    to     = 80
  }
}
volume "data" { source = "pages" }
restart { delay = "100ms" }

task "back" {
  driver = "podman"
  config {
    image = "%[1]s"
    args  = ["sh", "-c", "trap exit TERM; echo $NOMAD_ADDR_http >>/data/index.html; httpd -f -p 127.0.0.1:81 -h /data & wait"]
  }
  volume_mount {
    volume      = "data"
    destination = "/data"
  }
  resources { memory = 64 }
}

task "front" {
  driver = "podman"
  config {
    image       = "%[1]s"
    args        = ["sh", "-c", "trap exit TERM; nc -ll -p $NOMAD_PORT_http -e nc 127.0.0.1 81 & wait"]
    extra_hosts = ["db:127.0.0.9"]
  }
  volume_mount {
    volume      = "data"
    destination = "/data"
    read_only   = true
  }
  service {
    port = "http"
    check {
      type     = "http"
      path     = "/"
      interval = "200ms"
    }
  }
}`

func TestContainersOfABridgeGroupShareLocalhostAndAMappedPort(t *testing.T) {
	t.Parallel()
	podman, curl := servers.StartPodmanApart(t), servers.Require(t, "curl")
	s := newSite(t)
	s.env = []string{"CONTAINER_HOST=" + podman.Host}
	s.write("job.hcl", oneGroup("", fmt.Sprintf(bridgeGroup, servers.PodmanImage)))
	must.NoError(t, os.Mkdir(s.path("pages"), 0o755))
	must.StrContains(t, s.do("validate", "--strict", "job.hcl"), "pass --advertise IP")
	must.StrNotContains(t, s.do("validate", "--advertise", "192.0.2.1", "job.hcl"), "--advertise")

	run := func() *run {
		return s.startCommand(podman.Enter(s.command("run", "--advertise", "127.0.0.2", "--host-volume", "pages=pages", "job.hcl")))
	}
	// back adds a line to its page at each start.
	answers := func(starts int) {
		t.Helper()
		s.eventually(fmt.Sprint("the port answers after start ", starts), func() bool {
			page, _ := podman.Enter(exec.Command(curl, "--silent", "--noproxy", "*", "--max-time", "2", "http://127.0.0.2:8080/")).Output()
			return string(page) == strings.Repeat("127.0.0.2:8080\n", starts)
		})
	}
	holder := func() string {
		list, err := podman.Client.ContainerList(t.Context(), client.ContainerListOptions{Filters: client.Filters{}.Add("name", "reconcile-network-")})
		must.NoError(t, err)
		must.Len(t, 1, list.Items)
		return list.Items[0].ID
	}
	r := run()
	answers(1)
	r.expect("tasks run with no limits", 1) // this Podman has no cgroups
	first, front := holder(), s.await("j/g.0/front", "is healthy", func(r api.Resource) bool { return r.Healthy }).PID
	const look = "hostname; grep -h '127.0.0.[59]' /etc/resolv.conf /etc/hosts; touch /data/a 2>&1; true"
	must.Eq(t, "shop-0\nnameserver 127.0.0.53\n", s.do("exec", "back", "--", "sh", "-c", look))
	must.Eq(t, "shop-0\nnameserver 127.0.0.53\n127.0.0.9\tdb\ntouch: /data/a: Read-only file system\n", s.do("exec", "front", "--", "sh", "-c", look))

	// The network outlives the engine, the driver and a task.
	r.kill()
	s.killProcess(s.driverPID("podman"))
	answers(1)
	r = run()
	s.awaitState("j/g.0/back", api.Running)
	s.do("restart", "back")
	answers(2)
	must.Eq(t, first, holder())
	must.Eq(t, front, s.status()["j/g.0/front"].PID)

	// The tasks outlive the network.
	_, err := podman.Client.ContainerKill(t.Context(), first, client.ContainerKillOptions{Signal: "SIGKILL"})
	must.NoError(t, err)
	answers(3)
	must.NotEq(t, first, holder())

	must.Eq(t, 0, r.interrupt())
	left, err := podman.Containers(t.Context())
	must.NoError(t, err)
	must.SliceEmpty(t, left)
	must.Eq(t, strings.Repeat("127.0.0.2:8080\n", 3), s.read("pages/index.html"))
}
