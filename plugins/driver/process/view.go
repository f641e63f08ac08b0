package process

import "github.com/reconcile/reconcile/plugins/driver"

// View is how a task's file system differs from the host's. It is made in a mount
// namespace, which the task's scripts enter, and nothing of it shows on the host. The
// task's directories stay at their paths, whatever covers them.
type View struct {
	// Binds are put in place. A target that the host lacks is made in the namespace
	// alone, unless it lies in the task's directories or in a Bind that can be written.
	Binds []Bind

	// Scratch lists folders that start empty, are kept in memory, and that anyone may write to.
	Scratch []string

	// Hidden lists folders of the host that appear empty.
	Hidden []string
}

// Bind shows a file or folder of the host at a path. Of two with one target, the later counts.
type Bind struct {
	driver.Mount
	NoExec bool
}

// Layout names the folders that exist only in a process's [View].
type Layout struct {
	Scratch []string

	// Copies stand in for the host's folders of these paths. Each holds what the host's
	// did when the task started, and mount points that the host's lacks.
	Copies []string
}

// PathRule is a Landlock rule for a folder of a [Layout], which only the new process can open.
type PathRule struct {
	Path   string
	Access uint64
}
