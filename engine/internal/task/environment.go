package task

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

// environment is what a process got through its variables. No signal or script
// replaces that, so the process holds it until it ends.
type environment struct {
	Marks       []resource.Mark       `json:"marks,omitempty"`
	Credentials []resource.Credential `json:"credentials,omitempty"`
}

// addToEnvironment records that the process may have the variables of inputs as they are now.
func (p *process) addToEnvironment(inputs []input) (changed bool) {
	if p.Environment == nil {
		p.Environment = &environment{}
	}
	e := p.Environment
	for _, in := range inputs {
		if !in.InEnv || in.Served {
			continue
		}
		marks := resource.MergeMarks(e.Marks, in.current.Value.Marks)
		e.Marks, changed = marks, changed || !slices.Equal(marks, e.Marks)
		for _, c := range resource.CredentialsOf(in.current) {
			if !slices.ContainsFunc(e.Credentials, func(o resource.Credential) bool { return o.Address == c.Address && o.Version == c.Version }) {
				e.Credentials, changed = append(e.Credentials, c), true
			}
		}
	}
	return changed
}

// inferEnvironment fills in a record that does not say, from the versions given. It
// waits until it can tell whether those are still the current ones.
func (p *process) inferEnvironment(inputs []input) (changed bool) {
	if p.Environment != nil || slices.ContainsFunc(inputs, func(in input) bool { return in.InEnv && !in.current.Passed }) {
		return false
	}
	p.Environment = &environment{}
	for _, in := range inputs {
		switch had, v := p.Given[in.Address], in.current.Value; {
		case !in.InEnv || in.Served:
		case v != nil && (v.Version == had.Version || had.Version == 0):
			changed = p.addToEnvironment([]input{in}) || changed
		default:
			e := p.Environment
			e.Marks, changed = resource.MergeMarks(e.Marks, had.Marks), true
			if !had.ExpiresAt.IsZero() {
				e.Credentials = append(e.Credentials, resource.Credential{Address: in.Address, ExpiresAt: had.ExpiresAt})
			}
		}
	}
	return changed
}

// keptUntil returns the end of a subject's old lease that is being renewed for the
// process's sake, or zero.
func (e *environment) keptUntil(d graph, subject loop.Address) (end time.Time) {
	for _, m := range e.Marks {
		if m.Subject != subject || m.Role != resource.Uses {
			continue
		}
		if kept := d.value(m.Discard()).Value; kept != nil {
			end = resource.Earliest(end, kept.ExpiresAt)
		}
	}
	return end
}

// checkEnvironment reports a credential that has expired in the process's environment.
func (d *decision) checkEnvironment() (result loop.Result) {
	proc := d.record.Process
	if d.def == nil || proc == nil || proc.StartedAt.IsZero() || proc.Stop != nil {
		return result
	}
	if d.dirty = proc.inferEnvironment(d.inputs) || d.dirty; proc.Environment == nil {
		return result
	}
	for i := range proc.Environment.Credentials {
		c := &proc.Environment.Credentials[i]
		source := d.value(c.Address)
		switch v := source.Value; {
		case v != nil && v.Version == c.Version:
			// A lease lasts longer at each renewal, which is not worth a write until the last.
			c.ExpiresAt = v.ExpiresAt
		case v != nil && c.Version != 0:
			c.Version, d.dirty = 0, true
		case v == nil && source.Defined && !source.Passed:
			continue
		}
		if v := source.Value; v == nil || v.Version != c.Version {
			c.ExpiresAt = cmp.Or(proc.Environment.keptUntil(d, c.Address), c.ExpiresAt)
		}
		switch {
		case c.ExpiresAt.IsZero():
		case d.now.Before(c.ExpiresAt):
			result.WakeBy(c.ExpiresAt)
		case result.Err == nil:
			result.Passive = true
			result.Err = event.Expired.Wrap(fmt.Errorf("the copy of %s in its environment has expired: restart the task, and give it change_mode restart or have it read a file",
				d.def.Task.Shorten(c.Address)))
		}
	}
	return result
}
