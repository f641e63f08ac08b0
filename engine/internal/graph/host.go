package graph

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
)

// Host is what the operator has the host offer to tasks.
type Host struct {
	// Address is where their ports are reached. Empty means 127.0.0.1.
	Address string `json:"address,omitempty"`

	// Volumes gives the absolute paths of host volumes, by name.
	Volumes map[string]string `json:"volumes,omitempty"`

	NoLimits bool `json:"no_limits,omitempty"`
}

// NewHost checks what the operator gives. Each of volumes is NAME=DIR.
func NewHost(advertise netip.Addr, volumes []string, noLimits bool) (Host, error) {
	h := Host{NoLimits: noLimits}
	switch a := advertise.Unmap(); {
	case a.IsUnspecified() || a.IsMulticast() || a.Zone() != "":
		return h, fmt.Errorf("%s cannot be advertised: give the one address at which others reach this host", a)
	case a.IsValid() && a != netip.AddrFrom4([4]byte{127, 0, 0, 1}):
		h.Address = a.String()
	}
	for _, entry := range volumes {
		name, path, _ := strings.Cut(entry, "=")
		if name == "" || path == "" {
			return h, fmt.Errorf("the host volume %q is not NAME=DIR", entry)
		}
		if h.Volumes[name] != "" {
			return h, fmt.Errorf("the host volume %q is given twice", name)
		}
		path, err := filepath.Abs(path)
		if err != nil {
			return h, fmt.Errorf("host volume %s: %w", name, err)
		}
		if h.Volumes == nil {
			h.Volumes = map[string]string{}
		}
		h.Volumes[name] = path
	}
	return h, nil
}

// FreePorts returns a test of whether a port is free, on loopback and on the advertised address.
func FreePorts(advertise netip.Addr) func(port int) bool {
	listen := func(host string, port int) error {
		l, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
		if err != nil {
			return err
		}
		return l.Close()
	}
	return func(port int) bool {
		// The host may not have the advertised address yet.
		return listen("127.0.0.1", port) == nil && (!advertise.IsValid() || !errors.Is(listen(advertise.String(), port), syscall.EADDRINUSE))
	}
}

// LastHost returns what the last engine on a store offered.
func LastHost(s *store.Store) Host {
	var run runRecord
	_, _ = s.Get(runKey, &run) // Restore reports the damage
	return run.Host
}

// addVolumes finds the volumes that a resolved task mounts.
func (c *compiler) addVolumes(def *task.Definition) {
	for _, m := range def.Task.Spec.VolumeMounts {
		v := task.Volume{Path: c.config.Host.Volumes[m.Source]}
		if v.Path == "" {
			v = task.Volume{Path: datadir.Volume(c.config.DataDir, m.Source), Ours: true}
			if _, told := c.volumesTold.LoadOrStore(m.Source, true); !told {
				c.env.Log.Info("no --host-volume names this volume, so it is in the data directory", "volume", m.Source, "path", v.Path)
			}
		}
		if def.Volumes == nil {
			def.Volumes = map[string]task.Volume{}
		}
		def.Volumes[m.Source] = v
	}
}

// secretsRoot returns where a driver's tasks have their secrets, or "" for the data directory.
func (c *compiler) secretsRoot(name string, info DriverInfo) string {
	if can := info.Capabilities; c.config.SecretsRoot == "" || can.SecretsDir || !can.Container && !info.Confined {
		return c.config.SecretsRoot
	}
	if _, told := c.secretsTold.LoadOrStore(name, true); !told {
		c.env.Log.Warn("a driver cannot use --secrets-dir, so its tasks' secrets stay in the data directory", "driver", name)
	}
	return ""
}

// limits turns the amounts that a task writes into what its driver enforces.
func (c *compiler) limits(address loop.Address, r jobspec.Resources) (l driver.Limits) {
	if c.config.Host.NoLimits {
		return l
	}
	l.CPUShares, l.CPUs = int64(r.CPU), c.allocs.cores(address, r.Cores, c.config.CPUs)
	switch memory, most := int64(r.Memory)<<20, int64(r.MemoryMax)<<20; {
	case most < 0:
		l.ReservedMemoryBytes = memory
	case most > memory:
		l.MemoryBytes, l.ReservedMemoryBytes = most, memory
	default:
		l.MemoryBytes = memory
	}
	return l
}

// cores returns n of the host's CPUs for a task: those that it had, or else those that the
// fewest other tasks have.
func (a *allocator) cores(address loop.Address, n int, host []int) []int {
	if n = min(n, len(host)); n == 0 {
		return nil
	}
	instance, name := address.Instance(), address.Parts().Task
	if a.users == nil {
		a.users = map[int]int{}
		for _, stored := range a.stored {
			for _, cpu := range slices.Concat(slices.Collect(maps.Values(stored.Cores))...) {
				a.users[cpu]++
			}
		}
	}
	cpus := a.stored[instance].Cores[name]
	if len(cpus) != n || slices.ContainsFunc(cpus, func(cpu int) bool { return !slices.Contains(host, cpu) }) {
		for _, cpu := range cpus {
			a.users[cpu]--
		}
		cpus = slices.SortedStableFunc(slices.Values(host), func(x, y int) int { return a.users[x] - a.users[y] })[:n:n]
		for _, cpu := range cpus {
			a.users[cpu]++
		}
	}
	if next, ok := a.wanted[instance]; ok {
		if next.Cores == nil {
			next.Cores = map[string][]int{}
		}
		next.Cores[name], a.wanted[instance] = cpus, next
	}
	return cpus
}
