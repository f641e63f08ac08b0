package jobspec

import (
	"cmp"
	"time"
)

// Update paces the restarts that changes cause among a group's instances.
type Update struct {
	MaxParallel     int // 0 for no limit
	MinHealthyTime  time.Duration
	HealthyDeadline time.Duration // after this long a roll is reported as halted
	IgnoreChecks    bool          // health_check = "task_states"
	AutoRevert      bool          // an instance that new files make unhealthy gets its last good ones back
}

var updateSchema = &blockSchema{
	args: "max_parallel:number min_healthy_time:duration healthy_deadline:duration health_check:checks|task_states|manual " +
		"auto_revert:bool ~auto_promote:bool ~canary:number ~progress_deadline:duration ~stagger:duration",
}

func (l *loader) update(n *node, u Update) Update {
	u.MaxParallel = l.between(n, "max_parallel", u.MaxParallel, 0, unbounded)
	u.AutoRevert = n.flag("auto_revert", u.AutoRevert)
	u.MinHealthyTime = n.duration("min_healthy_time", u.MinHealthyTime)
	u.HealthyDeadline = cmp.Or(n.duration("healthy_deadline", 0), u.HealthyDeadline)
	if u.HealthyDeadline <= u.MinHealthyTime {
		if n.has("healthy_deadline") {
			l.errorf(n.at("healthy_deadline"), ruleDurationTooShort, "healthy_deadline must be longer than min_healthy_time, which is %s.", formatDuration(u.MinHealthyTime))
		}
		u.HealthyDeadline += u.MinHealthyTime
	}
	switch n.word("health_check", "") {
	case "checks":
		u.IgnoreChecks = false
	case "task_states":
		u.IgnoreChecks = true
	case "manual":
		l.unsupported(`health_check = "manual"`, n.at("health_check"))
	}
	return u
}
