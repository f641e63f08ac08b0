package vault

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

// readers knows which tasks a credential may reach.
type readers struct {
	mu    sync.Mutex
	asked map[loop.Address]map[loop.Address]bool // tasks, by the address of the secret that they asked for

	// siblings is the other tasks of a task that renders into alloc/. They can read what
	// it has from there, with no edge to show for it.
	siblings map[loop.Address][]loop.Address
}

func (r *readers) define(t *resource.Task) {
	var siblings []loop.Address
	if slices.ContainsFunc(t.Spec.Templates, func(tpl *jobspec.Template) bool {
		return strings.HasPrefix(t.Dir.Abs(tpl.Destination), t.Dir.Alloc()+"/")
	}) {
		for _, other := range t.Group.Tasks {
			siblings = append(siblings, t.Address.TaskNamed(other.Name))
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.siblings[t.Address] = siblings; siblings == nil {
		delete(r.siblings, t.Address)
	}
}

// add reports whether the task is a new reader.
func (r *readers) add(address, task loop.Address) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.asked[address] == nil {
		r.asked[address] = map[loop.Address]bool{}
	}
	known := r.asked[address][task]
	r.asked[address][task] = true
	return !known
}

func (r *readers) forget(address loop.Address) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.asked, address)
}

// of returns the given tasks, those that have asked for address, and the siblings of both.
func (r *readers) of(address loop.Address, tasks ...loop.Address) []loop.Address {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := slices.AppendSeq(slices.Clone(tasks), maps.Keys(r.asked[address]))
	for _, task := range all {
		all = append(all, r.siblings[task]...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// need is whether any task has a use for a credential.
type need int

const (
	needUnknown need = iota
	needed
	needOver // every task that it reaches has ended
)

// need asks the tasks downstream of a node, and has it woken when the answer may change.
func (r *readers) need(p *loop.Pass) need {
	var tasks []loop.Address
	answer := needOver
	for _, holder := range resource.HoldersOf(p) {
		if tasks = append(tasks, holder.Address); holder.Value == nil {
			answer = needUnknown
		}
	}
	for _, task := range r.of("", tasks...) {
		switch in := loop.Observe[resource.TaskState](p, task); {
		case in.Value != nil && (!in.Value.Ended || in.Value.External || in.Value.Standby):
			return needed
		case in.Value == nil && in.Defined:
			answer = needUnknown
		}
	}
	if tasks == nil {
		return needUnknown
	}
	return answer
}

// ForgetTask lets go of what is known of a task that has left its job and is gone.
func (v *Vault) ForgetTask(task loop.Address) {
	v.refused.Delete(task.Child(loginKind, ""))
	r := &v.readers
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.siblings, task)
	for _, tasks := range r.asked {
		delete(tasks, task)
	}
}
