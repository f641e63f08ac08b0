package jobspec

import (
	"testing"

	"github.com/shoenig/test/must"
)

func containerWith(options ...string) string {
	return block(`task "app"`, `driver = "docker"`, block("config", options...))
}

func TestTasksOfAGroupAskForOneNetwork(t *testing.T) {
	dns := block("dns", `servers = ["${attr.unique.network.ip-address}"]`, `searches = ["a.test"]`)
	for network, want := range map[string]*Network{
		`mode = "host"`: nil,
		dns:             {DNSServers: []string{"192.0.2.1"}, DNSSearches: []string{"a.test"}},
		"mode = \"bridge\"\nhostname = \"${NOMAD_TASK_NAME}-${NOMAD_ALLOC_INDEX}\"":   {Name: "bridge", Hostname: "app-2"},
		"mode = \"cni/lan\"\n" + block("cni", `args = { MAC = "02:00:00:00:00:01" }`): {Name: "lan", MAC: "02:00:00:00:00:01"},
	} {
		in := testInstance
		in.Address = "192.0.2.1"
		for _, task := range mustLoad(t, inGroup(block("network", network)+app+taskBlock("other", "")), Options{}).Groups[0].Tasks {
			must.Eq(t, want, mustResolve(t, task, in).Network, withoutRanges, must.Sprint(network))
		}
	}
}

func TestPortsAreAtTheInstancesAddress(t *testing.T) {
	in := testInstance
	in.Address = "2001:db8::1"
	env := mustResolve(t, mustLoadTask(t, inGroup(httpPort("to = 80")+app)), in).Environ()
	must.Eq(t, []string{"2001:db8::1", "[2001:db8::1]:20001", "[2001:db8::1]:20001", "80"},
		[]string{env["NOMAD_IP_http"], env["NOMAD_ADDR_http"], env["NOMAD_HOST_ADDR_http"], env["NOMAD_PORT_http"]})
}

func TestMistakesInASharedNetwork(t *testing.T) {
	const mode = `mode = "bridge"`
	bridge := block("network", mode)
	runChecks(t, []check{
		{"hostname alone", inGroup(app + block("network", `hostname = "a" # here`)), "warning: hostname needs mode"},
		{"bad hostname", inGroup(app + block("network", mode, `hostname = "a b" # here`)), "error: hostname must be"},
		{"server by name", inGroup(app + block("network", block("dns", `servers = ["ns.test"] # here`))), "error: must be an IP address"},
		{"bad MAC", inGroup(app + block("network", mode, block("cni", `args = { MAC = "x" } # here`))), "error: must be a MAC address"},
		{"two networks", inGroup(app + bridge + `network { mode = "none" } # here`), "refusal: A group has one network"},
		{"a task's own hostname", inGroup(bridge + containerWith(`hostname = "a" # here`)), "refusal: cannot have its own hostname"},
		{"two sockets", inGroup(bridge + containerWith(`socket = "a"`) + block(`task "b"`, `driver = "podman" # here`)), "refusal: need the same socket"},
		{"service on a port that is not mapped", inGroup(app + bridge + block("service", `port = "80" # here`)), "warning: Add a port block with to = 80"},
	})
}
