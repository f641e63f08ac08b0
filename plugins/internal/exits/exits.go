// Package exits lets the SDK's own driver tell its server of a task's exit. For any other
// driver the server parks a goroutine in Wait, which costs more memory than the task's record.
package exits

// Notifier is a driver that calls back.
type Notifier interface {
	// AfterExit calls ended in a new goroutine once the task has exited, unless stop is
	// called first. It does nothing for a task that is not known.
	AfterExit(id string, ended func()) (stop func(), known bool)
}
