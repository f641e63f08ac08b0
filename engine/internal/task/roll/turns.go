// Package roll hands out the turns of a rolling restart.
//
// An instance holds its turn until it is healthy again. One that never is keeps
// it, and that is all that halting a roll takes.
package roll

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
)

// Claim is a task's wish for a turn. The tasks of one instance share theirs.
type Claim struct {
	Group    string       `json:"group"` // JOB/GROUP
	Instance int          `json:"instance"`
	Task     loop.Address `json:"task"` // its address
	Limit    int          `json:"limit"`
}

// Turns counts turns on this host, and takes a slot for each in the shared store.
// Once that has been out of reach for a whole lease, the count on this host is the
// only limit.
type Turns struct {
	shared shared.Store
	node   string

	mu      sync.Mutex
	holders map[string]map[int]map[loop.Address]bool // by group, instance and task

	// writing is held while slots are changed, and taken before mu.
	writing sync.Mutex
	written map[string]bool // the slots that this process took, by key
}

// New returns the turns of the host named node.
func New(s shared.Store, node string) *Turns {
	return &Turns{shared: s, node: node, holders: map[string]map[int]map[loop.Address]bool{}, written: map[string]bool{}}
}

// Resume counts a turn that was held before the engine restarted.
func (t *Turns) Resume(c Claim) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.hold(c)
}

func (t *Turns) hold(c Claim) {
	if t.holders[c.Group] == nil {
		t.holders[c.Group] = map[int]map[loop.Address]bool{}
	}
	if t.holders[c.Group][c.Instance] == nil {
		t.holders[c.Group][c.Instance] = map[loop.Address]bool{}
	}
	t.holders[c.Group][c.Instance][c.Task] = true
}

// drop reports whether the instance is left with no claim.
func (t *Turns) drop(c Claim) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	tasks := t.holders[c.Group][c.Instance]
	if delete(tasks, c.Task); len(tasks) > 0 {
		return false
	}
	if delete(t.holders[c.Group], c.Instance); len(t.holders[c.Group]) == 0 {
		delete(t.holders, c.Group)
	}
	return true
}

// Take reports whether the task has a turn. If not, the task is woken when a slot
// changes hands. Calling it again for a turn that is held puts back a lost slot.
func (t *Turns) Take(ctx context.Context, c Claim) bool {
	t.shared.Watch(c.Task, prefix(c))
	t.mu.Lock()
	had := t.holders[c.Group][c.Instance][c.Task]
	free := t.holders[c.Group][c.Instance] != nil || len(t.holders[c.Group]) < c.Limit
	if free {
		t.hold(c)
	}
	t.mu.Unlock()
	if !free {
		return false
	}
	if t.takeSlot(ctx, c) || had {
		return true
	}
	t.drop(c)
	return false
}

func (t *Turns) takeSlot(ctx context.Context, c Claim) bool {
	t.writing.Lock()
	defer t.writing.Unlock()
	for {
		slot := t.slotOf(c)
		if err := t.shared.Health(); err != nil {
			return !errors.Is(err, shared.ErrSyncing) && !errors.Is(err, shared.ErrInterrupted)
		}
		if slot.Revision != 0 && t.written[slot.Key] {
			return true
		}
		// A slot from before a restart is written again, or it would end with that
		// engine's lease.
		if slot.Revision == 0 {
			if slot.Key = t.freeSlot(c); slot.Key == "" {
				return false
			}
		}
		err := t.shared.Swap(ctx, shared.Write{Key: slot.Key, Value: t.owner(c), Revision: slot.Revision, Ephemeral: true})
		if err == nil {
			t.written[slot.Key] = true
		}
		if !errors.Is(err, shared.ErrConflict) {
			return err == nil
		}
	}
}

// freeSlot returns the key of a slot that may be taken, or "".
func (t *Turns) freeSlot(c Claim) string {
	taken := t.shared.List(prefix(c))
	for i := 0; i < c.Limit && len(taken) < c.Limit; i++ {
		key := prefix(c) + strconv.Itoa(i)
		if !slices.ContainsFunc(taken, func(e shared.Entry) bool { return e.Key == key }) {
			return key
		}
	}
	return ""
}

// Release gives a turn back, or ends the wait for one. It can be called again
// after an error.
func (t *Turns) Release(ctx context.Context, c Claim) error {
	t.shared.Watch(c.Task)
	if !t.drop(c) {
		return nil
	}
	return t.sweep(ctx, prefix(c))
}

// Sweep frees this host's slots that none of its tasks holds. A crash, a lost
// answer or an outage can each leave one, which would halt the roll on every host.
func (t *Turns) Sweep(ctx context.Context) error { return t.sweep(ctx, shared.Turns) }

func (t *Turns) sweep(ctx context.Context, under string) error {
	t.writing.Lock()
	defer t.writing.Unlock()
	for _, slot := range t.shared.List(under) {
		if !t.abandoned(slot) {
			continue
		}
		if err := t.shared.Health(); err != nil {
			return err
		}
		if err := t.shared.Swap(ctx, shared.Write{Key: slot.Key, Revision: slot.Revision, Ephemeral: true}); err != nil && !errors.Is(err, shared.ErrConflict) {
			return err
		}
		delete(t.written, slot.Key)
	}
	return nil
}

func (t *Turns) abandoned(slot shared.Entry) bool {
	var owner string
	_ = json.Unmarshal(slot.Value, &owner) // one that cannot be read is not ours
	instance, ours := strings.CutPrefix(owner, t.node+" ")
	address := loop.Address(instance)
	if !ours || address.Group() == "" {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.holders[address.Group()][address.Parts().Index] == nil
}

func (t *Turns) slotOf(c Claim) shared.Entry {
	for _, e := range t.shared.List(prefix(c)) {
		if string(e.Value) == string(t.owner(c)) {
			return e
		}
	}
	return shared.Entry{}
}

func (t *Turns) owner(c Claim) []byte {
	owner, _ := json.Marshal(t.node + " " + c.Group + "." + strconv.Itoa(c.Instance)) // a string always encodes
	return owner
}

func prefix(c Claim) string { return shared.Turns + c.Group + "/" }
