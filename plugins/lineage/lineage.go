// Package lineage tells which task a process is part of, without cgroups or privileges. Drivers
// find a task's processes by it, and the engine knows by it who calls at a task's socket.
package lineage

// Mark tells a task's processes from all others.
//
// It is kept as their soft RLIMIT_LOCKS. Linux has not enforced that limit since
// 2.4, yet hands it down through fork, exec, setsid and a change of user, and
// shows it to anyone. Its low bits number the task's scripts. Zero is no mark.
type Mark uint64

const (
	scriptBits Mark = 1<<16 - 1

	// Marks lie in [markBase, 2*markBase), far from any limit that someone means.
	markBase Mark = 1 << 62
)

// Valid reports whether m is a mark at all.
func (m Mark) Valid() bool { return m >= markBase && m < 2*markBase }

// Task returns the mark of the task whose own, or whose script's, m is.
func (m Mark) Task() Mark { return m &^ scriptBits }

// Script returns the mark of a task's nth script.
func (m Mark) Script(n uint32) Mark {
	if !m.Valid() {
		return 0
	}
	return m | (1 + Mark(n)%scriptBits)
}

// Lineage says which task a process is part of, if any. A process that its task does not
// confine can change its own.
type Lineage struct {
	// Task is zero for a process of no task, and on a host whose limits leave no room for a mark.
	Task Mark

	session int
}

// SameTask reports whether two processes belong together.
func (l Lineage) SameTask(other Lineage) bool {
	return l.Task == other.Task && (l.Task != 0 || (l.session != 0 && l.session == other.session))
}
