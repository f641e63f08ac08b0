package vm

import (
	"testing"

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
