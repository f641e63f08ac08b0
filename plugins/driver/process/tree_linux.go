package process

import (
	"github.com/reconcile/reconcile/plugins/internal/proc"
	"github.com/reconcile/reconcile/plugins/lineage"
)

// markOf returns zero for a process that has no mark or is gone.
func markOf(pid int) lineage.Mark {
	m, _ := lineage.MarkOf(pid)
	return m
}

// tree selects the processes of a task or a script: those with its mark or in
// its session, and their descendants.
type tree struct {
	mark lineage.Mark

	// session is zero if its number may have passed to a bystander. It has not
	// while the leader is an unreaped child, or else while leader still runs.
	session int
	leader  *proc.Handle

	// leaderDead spares the search for the children of a zombie, which has none.
	leaderDead bool

	// seen are processes that an earlier search found, perhaps by a parent that has since ended.
	seen []stat
}

func (t tree) holds(pid, session int, m lineage.Mark) bool {
	switch {
	case t.leaderDead && pid == t.session:
		return false
	case m != 0 && (m == t.mark || m.Task() == t.mark):
		return true
	}
	return t.session != 0 && session == t.session && (t.leader == nil || !t.leader.Exited())
}
