package docker

import (
	"crypto/rand"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/plugins/driver"
)

func TestANetworkWaitsForItsNextTaskUnlessAnotherNeedsItsPort(t *testing.T) {
	podman := servers.StartPodmanApart(t)
	d := open(t, podman.Host, t.TempDir())
	member := func(id, script string, config options) driver.Task {
		spec := newTask(t, shell(script, config))
		spec.Network, spec.Ports = &driver.Network{ID: id, Name: "bridge"}, []driver.Port{{Label: "http", Host: 8080}}
		return spec
	}
	const look = "ip -o address show lo | grep -c 127.0.0.9; true"
	complete(t, d, member("a", "ip address add 127.0.0.9/32 dev lo", options{"cap_add": []string{"net_admin"}}))
	must.Eq(t, "1\n", complete(t, d, member("a", look, options{})))
	must.Eq(t, "0\n", complete(t, d, member("b", look, options{})))
	expectContainers(t, podman, 1)

	alone := member("b", "ip -o link | grep -c eth0; true", options{})
	alone.Network.Name = "none"
	must.Eq(t, "0\n", complete(t, d, alone))
	must.NoError(t, d.Forget(t.Context(), "b"))
	expectContainers(t, podman, 0)

	_, err := podman.Client.NetworkCreate(t.Context(), "lan", client.NetworkCreateOptions{
		Driver: "bridge", IPAM: &network.IPAM{Config: []network.IPAMConfig{{Subnet: netip.MustParsePrefix("192.0.2.0/24")}}},
	})
	must.NoError(t, err)
	named := member("lan", "ip address show eth0 | grep -o -e 02:00:00:00:00:07 -e 192.0.2.7/24", options{})
	named.Network.Name, named.Network.IP, named.Network.MAC = "lan", "192.0.2.7", "02:00:00:00:00:07"
	must.Eq(t, "02:00:00:00:00:07\n192.0.2.7/24\n", complete(t, d, named))

	absent := member("c", "true", options{})
	absent.Network.Name = "absent"
	_, err = d.Start(t.Context(), absent)
	must.ErrorIs(t, err, driver.ErrFatal)
	must.ErrorContains(t, err, "absent")
	must.NoError(t, d.Forget(t.Context(), absent.ID))

	must.NoError(t, d.Close())
	expectContainers(t, podman, 0)
	left, err := os.ReadDir(d.dir)
	must.NoError(t, err)
	must.SliceEmpty(t, left)
}

func TestDNSAloneLeavesATaskItsOwnNetwork(t *testing.T) {
	spec := newTask(t, options{"dns_options": []string{"own"}})
	spec.Network = &driver.Network{DNS: driver.DNS{Servers: []string{"192.0.2.1"}, Searches: []string{"a.test"}, Options: []string{"group"}}}
	o, err := request(spec)
	must.NoError(t, err)
	host := o.HostConfig
	must.Eq(t, []string{"", "192.0.2.1", "a.test", "own"}, []string{string(host.NetworkMode), host.DNS[0].String(), host.DNSSearch[0], host.DNSOptions[0]})
}

func TestAHostVolumeTakesALabelAndAPropagationMode(t *testing.T) {
	d := open(t, servers.StartPodman(t).Host, t.TempDir())
	spec := newTask(t, shell("touch /a/x /b/x 2>/dev/null; ls /a/x /b/x 2>/dev/null; true", options{"network_mode": "host"}))
	spec.Mounts = []driver.Mount{
		{Source: t.TempDir(), Target: "/a", ReadOnly: true, SELinuxLabel: "z"},
		{Source: t.TempDir(), Target: "/b", Propagation: driver.HostToTask},
	}
	must.Eq(t, "/b/x\n", complete(t, d, spec))
}

func TestAHostVolumeThatIsMissingIsNotMade(t *testing.T) {
	spec, source := newTask(t, options{}), filepath.Join(t.TempDir(), rand.Text())
	spec.Mounts = []driver.Mount{{Source: source, Target: "/data"}}
	_, err := request(spec)
	must.ErrorContains(t, err, source+" does not exist")
	must.DirNotExists(t, source)
}
