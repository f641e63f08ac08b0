package sim

import (
	"slices"
	"strings"
	"time"
)

const (
	badValueHalts promise = "a bad value reaches one instance"
	reverts       promise = "a bad value is reverted"
	rerunsFirst   promise = "a dependent follows its rerun"
)

// bad starts each value that no process can work with.
const bad = "bad"

// rollouts is what the oracle knows of tasks with rerun. Each stands for ALTER ROLE, and its
// password is what it reads from a source.
type rollouts struct {
	password  string          // the source, or "" if the job has no such task
	passwords map[string]bool // the values on which one has succeeded
	latest    string

	// lastRun is the last process of each, and lastBoot the boot in which it started.
	lastRun  map[string]*process
	lastBoot map[string]int
}

// valueOf returns what content has from a source.
func (c *content) valueOf(source string) string {
	if c == nil {
		return ""
	}
	_, rest, _ := strings.Cut(c.plain, "_"+source+"=")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

func (c *content) isBad() bool { return c != nil && strings.Contains(c.plain, "="+bad) }

// checkRolloutStart also dooms a process that starts on a bad value. It dies before
// min_healthy_time is over.
func (w *world) checkRolloutStart(p *process) {
	g := w.spec(p.task)
	for _, in := range g.inputs {
		held := p.holds[in.address(p.task)]
		if p.doomed = p.doomed || (in.mode == restart && held.isBad()); !g.rerun {
			w.checkPassword(p.task, "starts on", held)
		}
	}
	if p.doomed && !g.rerun {
		p.doneAt = w.now.Add(time.Duration(w.rng.IntN(500)) * time.Millisecond)
	}
	if !g.rerun {
		return
	}
	last := w.lastRun[p.task]
	if w.checked(noNeedlessAction); last != nil && last.status.Exit != nil && last.status.Exit.Code == 0 &&
		w.lastBoot[p.task] == w.boots && !w.anyChangedSince(last) && w.mayStop[p.task] < last.born {
		w.violate(noNeedlessAction, "%s runs again, and nothing has changed", p.task)
	}
	w.lastRun[p.task], w.lastBoot[p.task] = p, w.boots
}

// finishWork returns the status with which a process ends by itself.
func (w *world) finishWork(p *process) int {
	if p.doomed {
		return 1
	}
	if g := w.spec(p.task); g != nil && g.rerun {
		w.latest = p.holds[g.inputs[0].address(p.task)].valueOf(w.password)
		w.passwords[w.latest] = true
	}
	return 0
}

func (w *world) checkPassword(task, does string, c *content) {
	if w.password == "" {
		return
	}
	if value := c.valueOf(w.password); value != "" {
		if w.checked(rerunsFirst); !w.passwords[value] {
			w.violate(rerunsFirst, "%s %s the password %s, which no rerun has set", task, does, value)
		}
	}
}

// checkHandover judges a file that replaces another. What holds a credential cannot wait for ever.
func (w *world) checkHandover(s *slot, old *content) {
	g := w.spec(s.task)
	if old == nil || g == nil || g.rerun {
		return
	}
	w.checkPassword(s.task, "is given", s.content)
	if !s.content.isBad() || len(s.content.tokens) > 0 || s.content.leases != nil {
		return
	}
	w.checked(badValueHalts)
	for _, other := range w.slots {
		if other.content.isBad() && other.task != s.task && !w.spec(other.task).rerun {
			w.violate(badValueHalts, "%s gets a bad value, and another instance has one", s.task)
		}
	}
}

// unreverted returns the first instance that does not run on good files.
func (w *world) unreverted() (promise, string) {
	for _, t := range w.job.tasks {
		switch p := w.processOf(t.address); {
		case t.rerun:
		case p == nil || p.doomed:
			return reverts, t.address + " does not run on good files"
		case slices.ContainsFunc(t.addresses, func(address string) bool { return w.slot(address).content.isBad() }):
			return reverts, t.address + " has a bad value on disk"
		}
	}
	return "", ""
}

// unapplied reports a password that is not the one in the database.
func (w *world) unapplied() (promise, string) {
	if w.password != "" && w.latest != w.values[w.password] {
		return noLostChange, "the last rerun set " + w.latest + ", and not " + w.values[w.password]
	}
	return "", ""
}
