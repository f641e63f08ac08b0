package task

import (
	"slices"
	"sync"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

// portIndex knows which tasks have a process with each host port.
type portIndex struct {
	mu    sync.Mutex
	tasks map[int][]loop.Address
}

// set records that a task's process is now after, where it was before. Either may be nil.
func (x *portIndex) set(task loop.Address, before, after *process) {
	var old, next []int
	if before != nil {
		old = before.Ports
	}
	if after != nil {
		next = after.Ports
	}
	if slices.Equal(old, next) {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.tasks == nil {
		x.tasks = map[int][]loop.Address{}
	}
	for _, port := range old {
		if x.tasks[port] = slices.DeleteFunc(x.tasks[port], func(a loop.Address) bool { return a == task }); len(x.tasks[port]) == 0 {
			delete(x.tasks, port)
		}
	}
	for _, port := range next {
		x.tasks[port] = append(x.tasks[port], task)
	}
}

func (x *portIndex) holders(port int) []loop.Address {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Sorted(slices.Values(x.tasks[port]))
}
