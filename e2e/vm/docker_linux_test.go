package vm

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"
)

// dockerImage has busybox and testdata/witness.
const dockerImage = "witness:1"

// withDocker returns a guest in which Docker Engine runs with its default settings, and has dockerImage.
func withDocker(t *testing.T) *guest {
	g := newGuest(t)
	g.sh(`systemctl add-wants --no-reload --quiet multi-user.target docker; systemctl start docker
		[ ! -e /opt/image ] || exit 0
		mkdir -p /opt/image/{bin,etc,tmp,usr/local/bin}; cd /opt/image
		cp /bin/busybox bin; chroot . /bin/busybox --install -s /bin
		cp /usr/local/bin/witness usr/local/bin; cp /etc/{passwd,group} etc
		tar -c . | docker import - ` + dockerImage)
	return g
}

func TestDockerEngineRunsATask(t *testing.T) {
	g := withDocker(t)
	pids := g.start(group(witness("app", "docker", value+`
user = "nobody"
certificate "c" {}`))).pids()
	g.noted("app start")
	g.sh("reconcile var put app value=two")
	g.noted("app HUP two")

	must.Eq(t, "nobody\n-----BEGIN PRIVATE KEY-----\nSeccomp:\t2",
		g.sh("reconcile exec app -- sh -c 'id -un; head -n 1 /secrets/c/tls.key; grep Seccomp: /proc/1/status'"))
	must.Eq(t, "input 3", g.sh(`printf input | reconcile exec app -- sh -c 'cat; exit 3' || echo " $?"`))

	// This kills the driver too.
	g.sh("systemctl kill --signal KILL reconcile")
	g.until("systemctl show --value --property NRestarts reconcile", "1")
	must.Eq(t, pids, g.settle().pids())
	g.sh("reconcile var put app value=three")
	g.noted("app HUP three")
	g.until("reconcile logs --stdout app", "app start\napp HUP two\napp HUP three")

	g.sh("systemctl stop reconcile")
	g.noted("app stop")
	must.Eq(t, "", g.sh("docker ps --all --quiet"))
}

func TestDockerEngineRestartsUnderATask(t *testing.T) {
	g := withDocker(t)
	g.start(group(witness("app", "docker", value)))
	g.noted("app start")

	g.sh("systemctl restart docker")
	g.notedInOrder("app stop", "app start")
	g.settle()
	must.Eq(t, "1", g.sh("docker ps --all --quiet | wc -l"))
	g.sh("reconcile var put app value=two")
	g.noted("app HUP two")
}

func TestDockerEngineGivesAGroupItsNetworkVolumeAndLimits(t *testing.T) {
	g := withDocker(t)
	task := func(name, script, body string) string {
		return fmt.Sprintf("task %q {\ndriver = \"docker\"\nconfig {\nimage = %q\nargs = [\"sh\", \"-c\", %q]\n%s\n}", name, dockerImage, "trap exit TERM; "+script, body)
	}
	g.start(group(`network {
  mode     = "bridge"
  hostname = "shop"
  dns { servers = ["127.0.0.53"] }
  port "http" {
    static = 8080
    to     = 80
  }
}
volume "data" { source = "pages" }
restart { delay = "1s" }`,
		task("back", "echo start >>/data/index.html; httpd -f -p 127.0.0.1:81 -h /data & wait", `volumes = ["local/value:/etc/value"]
}
volume_mount {
  volume      = "data"
  destination = "/data"
}`+strings.Replace(value, "signal", "noop", 1)),
		task("front", "nc -ll -p 80 -e nc 127.0.0.1 81 & until [ -e /local/eat ]; do sleep 1; done; rm /local/eat; exec tail /dev/zero", `extra_hosts = ["db:127.0.0.9"]
}
resources {
  memory = 32
  cpu    = 500
  cores  = 1
}`)))
	const page = "busybox wget -q -O - http://127.0.0.1:8080/"
	g.until(page, "start")
	const look = ` -- sh -c "hostname; grep -h '127.0.0.[59]' /etc/resolv.conf /etc/hosts"`
	test.Eq(t, "shop\nnameserver 127.0.0.53", g.sh("reconcile exec back"+look))
	test.Eq(t, "shop\nnameserver 127.0.0.53\n127.0.0.9\tdb", g.sh("reconcile exec front"+look))
	test.Eq(t, "33554432\n0\n19\n0", g.sh("reconcile exec front -- sh -c 'cd /sys/fs/cgroup; cat memory.max memory.swap.max cpu.weight cpuset.cpus'"))

	g.sh("reconcile var put app value=two")
	g.until("reconcile exec back -- cat /etc/value", "two")

	g.sh("touch /var/lib/reconcile/alloc/j/g.0/front/local/eat")
	g.until("reconcile events --json | grep -m 1 -o out_of_memory", "out_of_memory")
	g.until(page, "start")

	g.sh("systemctl restart docker")
	g.until(page, "start\nstart")

	g.sh("systemctl stop reconcile")
	g.until("docker ps --all --quiet", "")
	must.Eq(t, "start\nstart", g.sh("cat /var/lib/reconcile/volumes/pages/index.html"))
}
