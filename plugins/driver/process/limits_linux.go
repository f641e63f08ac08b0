package process

import (
	"crypto/sha256"
	"fmt"
	"os"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/cgroup"
)

// cgroupVariable names a cgroup that the operator has delegated to the tasks.
const cgroupVariable = "RECONCILE_CGROUP"

// cgroupName is the same in each driver process, and in no other engine's.
func (s *supervisor) cgroupName(id string) string {
	sum := sha256.Sum256([]byte(s.dir))
	return fmt.Sprintf("%x-%s", sum[:4], id)
}

// planLimits finds where a task's limits can be enforced, and warns once of each reason
// why some cannot. It makes nothing: that waits until a record names it.
func (s *supervisor) planLimits(spec driver.Task) cgroup.Plan {
	if spec.Limits.IsZero() {
		return nil
	}
	plan, obstacles := cgroup.NewPlan(os.Getenv(cgroupVariable), s.cgroupName(spec.ID), spec.Limits)
	for _, why := range obstacles {
		if _, told := s.unlimited.LoadOrStore(why.Error(), true); !told {
			s.log.Warn("resources are not enforced, and tasks run without those limits", "cause", why)
		}
	}
	if len(plan) > 0 {
		s.sweep.Do(func() { plan.Sweep(s.cgroupName("")) })
	}
	return plan
}

func (s *supervisor) removeCgroup(group cgroup.Group) {
	if err := group.Remove(); err != nil {
		s.log.Warn("cannot remove a task's cgroup", "error", err)
	}
}

// ranOutOfMemory reports whether an exit is one that the kernel brought about. A shell
// reports such an end of its command as 137.
func ranOutOfMemory(group cgroup.Group, exit driver.Exit) bool {
	killed := exit.Signal == "SIGKILL" || exit.Code == 137 || exit.Code < 0 && exit.Signal == ""
	return killed && group.OutOfMemory()
}
