package api

import (
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

// Plan is what a run, or a reload of the running engine, would do. It never holds a secret.
type Plan struct {
	Changes []Change `json:"changes"`

	// Unknown lists the resources that stand for Vault and Consul, which a plan does
	// not ask. Each is taken to be as it was last read, if it ever was.
	Unknown []string `json:"unknown,omitempty"`

	// Timeline is set if the plan was to look ahead.
	Timeline *Timeline `json:"timeline,omitempty"`
}

// OfJobs leaves out what belongs to other jobs, in place. What all jobs share stays.
func (p Plan) OfJobs(jobs []string) Plan {
	foreign := func(address string) bool {
		job := loop.Address(address).Job()
		return job != "" && !slices.Contains(jobs, job)
	}
	p.Changes = slices.DeleteFunc(p.Changes, func(c Change) bool { return foreign(c.Address) })
	p.Unknown = slices.DeleteFunc(p.Unknown, foreign)
	if t := p.Timeline; t != nil {
		t.Milestones = slices.DeleteFunc(t.Milestones, func(m Milestone) bool { return foreign(m.Address) })
		t.Tallies = slices.DeleteFunc(t.Tallies, func(t Tally) bool { return foreign(t.Address) })
	}
	return p
}

// Change is one thing that would be done to a resource.
type Change struct {
	Address string `json:"address"`
	Kind    string `json:"kind"`

	// Action is create, renew, update, repair, rotate or remove, and for a task start,
	// restart, signal, script or stop. A periodic job has launch. Reconfigure is a change of
	// settings that takes none of those. Wait and fail say that the resource could not be
	// brought up to date.
	Action string `json:"action"`

	// Detail is the signal, the script's command, or the step of a rotation.
	Detail string `json:"detail,omitempty"`

	// Reason is a fixed code for the nearest cause.
	Reason string `json:"reason"`

	// Reasons is the chain of causes, nearest first.
	Reasons []string `json:"reasons"`

	// Unsure says that this happens only if a value that was not read makes a difference.
	Unsure bool `json:"unsure,omitempty"`

	Diff []Difference `json:"diff,omitempty"`
}

// Difference is a setting that changed since it was last applied. Old or New is
// empty where it is unset, and "(hidden)" where it may be secret.
type Difference struct {
	Field string `json:"field"`
	Old   string `json:"old,omitempty"`
	New   string `json:"new,omitempty"`
}

// Timeline is what would follow if nothing were edited and nothing broke.
type Timeline struct {
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`

	// Through is how far it reaches. That is before Until if every task has Ended,
	// or if there was too much to work out.
	Through time.Time `json:"through"`
	Ended   bool      `json:"ended,omitempty"`

	// Milestones are the steps of rotations, and what would go wrong. Omitted counts
	// those after the last that is listed.
	Milestones []Milestone `json:"milestones"`
	Omitted    int         `json:"omitted,omitempty"`

	Tallies []Tally `json:"tallies"`
}

// Milestone is one event of a [Timeline].
type Milestone struct {
	At      time.Time `json:"at"`
	Address string    `json:"address"`
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
}

// Tally is how often a resource would get one action of a [Change].
type Tally struct {
	Address string    `json:"address"`
	Kind    string    `json:"kind"`
	Action  string    `json:"action"`
	Detail  string    `json:"detail,omitempty"`
	Count   int       `json:"count"`
	First   time.Time `json:"first"`
	Last    time.Time `json:"last"`

	// Instances is the count of the resource's group, if only instance 0 was followed.
	// Count is then about what each of them would get.
	Instances int `json:"instances,omitempty"`
}
