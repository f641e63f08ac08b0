package driver

import (
	"path/filepath"

	"github.com/reconcile/reconcile/plugins/internal/wire"
)

// Secrets returns the folder that holds the task's secrets.
func (t Task) Secrets() string {
	if t.SecretsDir != "" {
		return t.SecretsDir
	}
	return filepath.Join(t.Dir, "secrets")
}

// Mount is a file or folder of the host that a task sees. A driver never deletes it.
type Mount struct {
	Source string

	// Target is where the task sees it: a clean, absolute path.
	Target string

	ReadOnly    bool
	Propagation Propagation

	// SELinuxLabel is "z" or "Z", to relabel the source as docker does, or empty.
	SELinuxLabel string
}

// Propagation says which way the mounts that are made below a [Mount] later are passed on.
type Propagation int

// The ways of propagation.
const (
	Private Propagation = iota
	HostToTask
	Bidirectional
)

// Limits bounds what a task may use. A field that is zero or empty sets no limit.
type Limits struct {
	// MemoryBytes counts swap too. A task that needs more is killed.
	MemoryBytes int64

	// ReservedMemoryBytes is what the task keeps when the host is short of memory.
	ReservedMemoryBytes int64

	// CPUShares is the task's weight against other tasks when the CPUs are busy.
	CPUShares int64

	// CPUs lists those that the task may run on.
	CPUs []int
}

// IsZero reports whether nothing is limited.
func (l Limits) IsZero() bool {
	return l.MemoryBytes == 0 && l.ReservedMemoryBytes == 0 && l.CPUShares == 0 && len(l.CPUs) == 0
}

// Network is what a task's group asks of the network, beyond its ports.
type Network struct {
	// ID names a network namespace, which the tasks with that ID share and into which
	// all of their ports lead. It holds only letters, digits and dashes. If it is empty,
	// only DNS applies.
	ID string

	// Name is the network that the namespace is attached to. Empty means the default bridge.
	Name string

	// These are the namespace's. Empty leaves each to be chosen.
	Hostname, MAC, IP string

	DNS DNS
}

// DNS is what goes in a task's resolv.conf. An empty list leaves the host's in place.
type DNS struct{ Servers, Searches, Options []string }

func (t *Task) decodeIsolation(req *wire.StartRequest) {
	t.Address, t.SecretsDir = req.GetAddress(), string(req.GetSecretsDir())
	for _, m := range req.GetMounts() {
		t.Mounts = append(t.Mounts, Mount{
			Source: string(m.GetSource()), Target: string(m.GetTarget()), ReadOnly: m.GetReadOnly(),
			Propagation: Propagation(m.GetPropagation()), SELinuxLabel: m.GetSelinuxLabel(),
		})
	}
	l := req.GetLimits()
	t.Limits = Limits{MemoryBytes: l.GetMemoryBytes(), ReservedMemoryBytes: l.GetReservedMemoryBytes(), CPUShares: l.GetCpuShares()}
	for _, cpu := range l.GetCpus() {
		t.Limits.CPUs = append(t.Limits.CPUs, int(cpu))
	}
	if n := req.GetNetwork(); n != nil {
		dns := n.GetDns()
		t.Network = &Network{
			ID: n.GetId(), Name: n.GetName(), Hostname: n.GetHostname(), MAC: n.GetMac(), IP: n.GetIp(),
			DNS: DNS{dns.GetServers(), dns.GetSearches(), dns.GetOptions()},
		}
	}
}
