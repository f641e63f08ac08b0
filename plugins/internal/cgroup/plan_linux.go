package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/reconcile/reconcile/plugins/driver"
)

const (
	prefix = "reconcile-"

	// staleAfter is far longer than a new cgroup waits for its first process.
	staleAfter = time.Minute

	minShares, maxShares = 2, 1 << 18
)

// Plan is the cgroups that a task is to have: one, or under version 1 one for each controller.
type Plan []folder

type folder struct {
	path     string
	settings []setting
}

type setting struct {
	file, value string

	// optional is for a file that some kernels lack.
	optional bool
}

// NewPlan returns the cgroups of a name that enforce limits, and why they leave any out.
// Named is the cgroup that the operator has delegated, if any.
func NewPlan(named, name string, limits driver.Limits) (plan Plan, obstacles []error) {
	h, err := openHierarchy()
	if err != nil {
		return nil, []error{err}
	}
	for _, controller := range []string{"memory", "cpu", "cpuset"} {
		settings := settingsOf(controller, limits, h.unified)
		if len(settings) == 0 {
			continue
		}
		parent, err := h.parent(named, controller)
		if err == nil {
			err = h.enable(parent, controller)
		}
		if err != nil {
			obstacles = append(obstacles, err)
			continue
		}
		if controller == "cpuset" && !h.unified {
			// Without memory nodes it takes no process.
			settings = append(settings, setting{file: "cpuset.mems", value: read(parent, "cpuset.mems")})
		}
		if path, last := filepath.Join(parent, prefix+name), len(plan)-1; last >= 0 && plan[last].path == path {
			plan[last].settings = append(plan[last].settings, settings...)
		} else {
			plan = append(plan, folder{path, settings})
		}
	}
	return plan, obstacles
}

func settingsOf(controller string, l driver.Limits, unified bool) (settings []setting) {
	set := func(v1, v2 string, value int64, optional bool) {
		if unified {
			v1 = v2
		}
		settings = append(settings, setting{v1, strconv.FormatInt(value, 10), optional})
	}
	switch {
	case controller == "memory":
		if l.MemoryBytes > 0 {
			set("memory.limit_in_bytes", "memory.max", l.MemoryBytes, false)
			set("memory.swappiness", "memory.swap.max", 0, true)
		}
		if l.MemoryBytes > 0 && !unified {
			set("memory.memsw.limit_in_bytes", "", l.MemoryBytes, true)
		}
		if l.ReservedMemoryBytes > 0 {
			set("memory.soft_limit_in_bytes", "memory.low", l.ReservedMemoryBytes, true)
		}
	case controller == "cpu" && l.CPUShares > 0:
		shares := min(max(l.CPUShares, minShares), maxShares)
		if unified {
			shares = 1 + (shares-minShares)*9999/(maxShares-minShares) // weights go from 1 to 10,000
		}
		set("cpu.shares", "cpu.weight", shares, false)
	case controller == "cpuset" && len(l.CPUs) > 0:
		cpus := make([]string, len(l.CPUs))
		for i, cpu := range l.CPUs {
			cpus[i] = strconv.Itoa(cpu)
		}
		settings = append(settings, setting{file: "cpuset.cpus", value: strings.Join(cpus, ",")})
	}
	return settings
}

// Group returns the cgroups that Create makes.
func (p Plan) Group() (group Group) {
	for _, f := range p {
		group = append(group, f.path)
	}
	return group
}

// Create makes the cgroups, or completes those that a crash left.
func (p Plan) Create() error {
	for _, f := range p {
		if err := makeCgroup(f.path); err != nil {
			return fmt.Errorf("make the task's cgroup: %w", err)
		}
		for _, s := range f.settings {
			if err := write(f.path, s.file, s.value); err != nil && (!s.optional || !errors.Is(err, fs.ErrNotExist)) {
				return fmt.Errorf("set a limit of %s: %w", s.value, err)
			}
		}
	}
	return nil
}

// Sweep removes the empty cgroups beside the plan's that engines which never came back have
// left. It spares the names that start with own, as they may yet tell why a task ended.
func (p Plan) Sweep(own string) {
	for _, f := range p {
		entries, _ := os.ReadDir(filepath.Dir(f.path)) // Create reports what is wrong
		for _, e := range entries {
			if name, ours := strings.CutPrefix(e.Name(), prefix); !ours || !isTaskName(name) || strings.HasPrefix(name, own) {
				continue
			}
			if info, err := e.Info(); err == nil && time.Since(info.ModTime()) > staleAfter {
				_ = os.Remove(filepath.Join(filepath.Dir(f.path), e.Name())) // it fails for one that is in use
			}
		}
	}
}

// isTaskName tells the names that drivers give from those of units, such as reconcile-tasks.service.
func isTaskName(name string) bool {
	owner, _, _ := strings.Cut(name, "-")
	_, err := strconv.ParseUint(owner, 16, 32)
	return err == nil && !strings.Contains(name, ".")
}
