package process

// Lineage says which task a process is part of, if any. A process that its task does not
// confine can change its own.
type Lineage struct {
	task    uint64 // its mark, or zero
	session int
}

// Task returns a number that all the processes of a task and of its scripts share. It is zero
// for a process of no task, and on a host whose limits leave no room to mark one.
func (l Lineage) Task() uint64 { return l.task }

// SameTask reports whether two processes belong together.
func (l Lineage) SameTask(other Lineage) bool {
	return l.task == other.task && (l.task != 0 || (l.session != 0 && l.session == other.session))
}
