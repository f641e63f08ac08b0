package docker

import (
	"cmp"
	"os"
	"strconv"
	"strings"

	"github.com/moby/moby/api/types/container"

	"github.com/reconcile/reconcile/plugins/driver"
)

// The range of CPU shares that the kernel takes.
const minShares, maxShares = 2, 1 << 18

// withLimits adds a task's limits to those of its config block, which win.
func withLimits(r container.Resources, l driver.Limits) container.Resources {
	reserved := l.ReservedMemoryBytes
	if r.Memory != 0 {
		reserved = cmp.Or(reserved, l.MemoryBytes)
	}
	r.Memory = cmp.Or(r.Memory, l.MemoryBytes)
	r.MemorySwap = cmp.Or(r.MemorySwap, r.Memory)
	if r.Memory == 0 || reserved < r.Memory {
		r.MemoryReservation = cmp.Or(r.MemoryReservation, reserved)
	}
	if l.CPUShares > 0 {
		r.CPUShares = min(max(l.CPUShares, minShares), maxShares)
	}
	cpus := make([]string, len(l.CPUs))
	for i, cpu := range l.CPUs {
		cpus[i] = strconv.Itoa(cpu)
	}
	r.CpusetCpus = cmp.Or(r.CpusetCpus, strings.Join(cpus, ","))
	return r
}

// fewer drops the limit that a daemon is least likely to have been delegated, and names it.
func fewer(l driver.Limits) (_ driver.Limits, dropped string) {
	switch {
	case len(l.CPUs) > 0:
		l.CPUs = nil
		return l, "cores"
	case l.CPUShares > 0:
		l.CPUShares = 0
		return l, "cpu"
	}
	return driver.Limits{}, "memory"
}

// lacksCgroup reports whether the container is seen to run in no cgroup of its own. Podman can
// be set up so, and then takes limits without a word.
func (t *task) lacksCgroup() bool {
	cgroups, err := os.ReadFile("/proc/" + strconv.Itoa(t.pid) + "/cgroup")
	return err == nil && !strings.Contains(string(cgroups), t.container) && handle{Container: t.container, PID: t.pid}.runs()
}

// cannotLimit reports whether a start failed because the daemon has no cgroups to give.
func cannotLimit(err error) bool {
	return mentions(err, "cgroup") && mentions(err, "not available", "not supported", "disabled", "no such file", "permission denied")
}
