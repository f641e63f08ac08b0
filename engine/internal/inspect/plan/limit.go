package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

// At one instant a node may have basePasses, and passesPerNode more for each node that
// takes part. The limit must grow so, as each instance of a service wakes all who list it.
const (
	basePasses    = 1000
	passesPerNode = 10

	maxNamed = 5
)

// errNoRest says that nodes go on changing each other while no time passes.
var errNoRest = errors.New("the job would never come to rest")

// passCount is the passes of one instant.
type passCount struct {
	by   map[loop.Address]int
	most int // of any one node
}

func (c *passCount) add(address loop.Address) {
	if c.by == nil {
		c.by = map[loop.Address]int{}
	}
	c.by[address]++
	c.most = max(c.most, c.by[address])
}

func (c *passCount) limit() int { return basePasses + passesPerNode*len(c.by) }

func (c *passCount) exceeded() bool { return c.most >= c.limit() }

// err is nil within the limit. It names only tasks, as another address may hold a sensitive value.
func (c *passCount) err() error {
	if !c.exceeded() {
		return nil
	}
	var tasks []loop.Address
	for address, n := range c.by {
		if n >= c.limit()/10 && address == address.Task() {
			tasks = append(tasks, address)
		}
	}
	if tasks == nil {
		return fmt.Errorf("%w: its resources still changed each other after %d passes", errNoRest, c.limit())
	}
	slices.SortFunc(tasks, loop.CompareAddresses)
	names := strings.Join(loop.Strings(tasks[:min(len(tasks), maxNamed)]), ", ")
	if len(tasks) > maxNamed {
		names += fmt.Sprintf(" and %d more", len(tasks)-maxNamed)
	}
	return fmt.Errorf("%w: %s still changed after %d passes; look for a template that restarts a task and reads that task's own service", errNoRest, names, c.limit())
}
