package sim

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/reconcile/reconcile/plugins/driver"
)

const driverName = "model"

var errUnreachable = driver.Errorf(driver.ErrRetry, "the driver does not answer")

// machine is the processes, and the driver that runs them.
type machine struct {
	processes  []*process // that the driver knows, oldest first
	lastPID    int
	driverDown bool

	// pausedUntil is when a driver that is paused goes on.
	pausedUntil time.Time

	// The next call fails, after or before it has taken effect.
	loseReply, loseRequest bool

	// inFlight is a start that a dead engine sent and the driver has yet to act on.
	inFlight *process

	// exitAtOnce makes every process fail as it starts.
	exitAtOnce bool

	actions []action
}

// action is something that a task has undergone. A start counts as a restart.
type action struct {
	task string
	mode mode
	at   time.Time
}

// process keeps what it has really read, and reads an input again only on the
// action that the job names for it. It reads a noop input whenever that changes.
type process struct {
	id, task string
	env      []string
	status   driver.Status
	late     bool // its start took effect after the engine that asked was gone

	doneAt time.Time // when a task that runs once will exit
	doomed bool      // it has started on a bad value
	ending

	holds map[string]*content // by the address of the input
	owed  map[string]bool     // the inputs that changed since it last read them

	// unread is the files that it found of inputs that had already left the job.
	unread []string

	// given is the tick at which each input was last delivered, which is born for
	// the others. recorded is as much of that as a crash cannot take away. told is the
	// last time that it was sent, whatever the engine heard back.
	born                  int
	given, recorded, told map[string]int
}

func (w *world) running() []*process {
	return slices.DeleteFunc(slices.Clone(w.processes), func(p *process) bool { return p.status.Exit != nil })
}

// processOf returns the running process of a task, or nil.
func (w *world) processOf(task string) *process {
	return w.find(func(p *process) bool { return p.task == task && p.status.Exit == nil })
}

func (w *world) byID(id string) *process { return w.find(func(p *process) bool { return p.id == id }) }

func (w *world) find(match func(*process) bool) *process {
	if i := slices.IndexFunc(w.processes, match); i >= 0 {
		return w.processes[i]
	}
	return nil
}

func (w *world) spawn(p *process) {
	if w.checked(oneCopy); w.processOf(p.task) != nil {
		w.violate(oneCopy, "a second copy of %s starts", p.task)
	}
	w.lastPID++
	p.status = driver.Status{Handle: []byte(p.id), PID: w.lastPID, StartedAt: w.now}
	p.holds, p.owed, p.given, p.told = map[string]*content{}, map[string]bool{}, map[string]int{}, map[string]int{}
	w.logf("start: %s as pid %d", p.task, w.lastPID)
	for address, s := range w.slots {
		if s.task == p.task && s.content != nil {
			if p.holds[address] = s.content; !w.current().has(address) {
				p.unread = append(p.unread, address)
			}
		}
	}
	for _, in := range w.inputsOf(p.task) {
		own := slices.DeleteFunc(slices.Clone(p.env), func(v string) bool { return !strings.HasPrefix(v, in.name+"_") })
		if in.env && len(own) > 0 {
			p.holds[in.address(p.task)] = w.parse(strings.Join(own, "\n"))
		}
	}
	w.noteSpawn(p)
	w.checkRolloutStart(p)
	w.processes, w.actions = append(w.processes, p), append(w.actions, action{p.task, restart, w.now})
	if w.checkTrust(); w.exitAtOnce {
		w.exit(p, driver.Exit{Code: 1})
	}
}

func (w *world) exit(p *process, exit driver.Exit) {
	w.logf("exit: %s", p.task)
	if exit.At = w.now; w.driverDown {
		exit = driver.Exit{Code: -1, At: w.now}
	}
	p.status.Exit = &exit
	w.noteExit(p)
	if w.down(p.task); w.engine != nil && !w.driverDown && !w.driverPaused() {
		w.engine.Tasks.Changed(driverName, p.id)
	}
}

// crashTask has a task's process end by itself.
func (w *world) crashTask(task string) {
	if p := w.processOf(task); p != nil {
		w.exit(p, driver.Exit{Code: 1})
		w.noteCrash(task)
		w.disturb()
	}
}

// setDriverDown kills the driver, or has its successor adopt the processes.
func (w *world) setDriverDown(down bool) {
	w.logf("* the driver is down: %t", down)
	w.driverDown, w.inFlight = down, nil
	if w.disturb(); w.engine != nil {
		w.engine.Tasks.Changed(driverName, "")
	}
}

func (w *world) reboot() {
	w.logf("* the machine reboots")
	w.kill()
	for _, p := range w.running() {
		w.down(p.task)
	}
	w.boots++
	w.pausedUntil = time.Time{}
	w.processes, w.inFlight, w.driverDown = nil, nil, false
	w.disturb()
}

// connection is an engine's way to the driver.
type connection struct {
	e  *engine
	mu sync.Mutex // a restoring engine calls Recover from many goroutines
}

// call carries out a request. The world may move on before and after.
func (c *connection) call(name string, do func() error) error {
	w := c.e.w
	c.e.pause(name)
	if c.awaitDriver(); w.driverDown || w.driverPaused() || w.loseRequest {
		w.logf("* %s does not reach the driver", name)
		w.loseRequest = false
		w.disturb()
		return errUnreachable
	}
	var result error
	if err := c.e.effect(func() { result = do() }); err != nil {
		return err
	}
	if w.loseReply {
		w.logf("* the reply to %s is lost", name)
		w.loseReply = false
		w.disturb()
		return errUnreachable
	}
	if c.e.pause(name + " reply"); c.e.dead() {
		return errCrashed
	}
	return result
}

func (c *connection) Start(_ context.Context, t driver.Task) (status driver.Status, err error) {
	w := c.e.w
	if c.e.dead() {
		return status, errCrashed
	}
	asked := &process{id: t.ID, task: t.Name, env: t.Env, born: w.checkStart(t.Name)}
	err = c.call("start", func() error {
		if w.byID(t.ID) == nil {
			w.spawn(asked)
		}
		status = w.byID(t.ID).status
		return nil
	})
	if c.e.dead() && w.byID(t.ID) == nil && !w.driverDown {
		asked.late, w.inFlight = true, asked
	}
	return status, err
}

// Recover changes nothing, so that a crash in it is one before the next effect.
func (c *connection) Recover(_ context.Context, id string, _ []byte) (driver.Status, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w := c.e.w
	if w.driverDown || w.driverPaused() || c.e.dead() {
		return driver.Status{}, errUnreachable
	}
	if p := w.byID(id); p != nil {
		return p.status, nil
	}
	return driver.Status{}, driver.ErrGone
}

// land has the driver act on a start that was still on its way.
func (w *world) land() {
	if p := w.inFlight; p != nil && w.byID(p.id) == nil {
		w.logf("* a dead engine's start arrives")
		w.spawn(p)
	}
	w.inFlight = nil
}

func (c *connection) Signal(ctx context.Context, id, signal string) error {
	return c.deliver(ctx, id, mode(signal))
}

func (c *connection) Script(ctx context.Context, id string, _ []string, _ time.Duration) (driver.ScriptResult, error) {
	return driver.ScriptResult{}, c.deliver(ctx, id, script)
}

func (c *connection) deliver(ctx context.Context, id string, m mode) error {
	w := c.e.w
	var inputs []string
	if p := w.byID(id); p != nil && !c.e.dead() {
		inputs = w.checkDelivery(p, m)
	}
	// A pass that has been held acts on what it read before that.
	asked := cmp.Or(w.heldSince, w.tick())
	err := c.call("deliver", func() error {
		p := w.byID(id)
		if p == nil || p.status.Exit != nil {
			return driver.ErrGone
		}
		w.logf("%s: %s", m, p.task)
		w.actions = append(w.actions, action{p.task, m, w.now})
		for _, address := range inputs {
			p.holds[address], p.owed[address], p.told[address] = w.slot(address).content, false, asked
		}
		w.checkTrust()
		return nil
	})
	// A script that the engine cut short may not have done its work.
	if p := w.byID(id); err == nil && p != nil && ctx.Err() == nil {
		for _, address := range inputs {
			// If a reload has just changed its mode, this action may not have been its.
			if !slices.ContainsFunc(w.inputsOf(p.task), func(in input) bool { return in.mode != m && in.address(p.task) == address }) {
				p.given[address] = asked
			}
		}
	}
	return err
}

func (c *connection) Stop(_ context.Context, id, signal string, _ time.Duration) error {
	w := c.e.w
	return c.call("stop", func() error {
		p := w.byID(id)
		if p == nil {
			return driver.ErrGone
		}
		if p.status.Exit == nil {
			w.checkStop(p)
			w.checkOrder(p)
			if w.exit(p, driver.Exit{Code: -1, Signal: signal}); w.full {
				w.noteCrash(p.task) // which is all that the next engine can take it for
			}
		}
		return nil
	})
}

func (c *connection) Forget(_ context.Context, id string) error {
	w := c.e.w
	return c.call("forget", func() error {
		if w.inFlight != nil && w.inFlight.id == id {
			w.inFlight = nil
		}
		if p := w.byID(id); p != nil && p.status.Exit == nil {
			if p.late {
				w.checked(noNeedlessAction)
				w.excuse(lateStart)
			} else {
				w.checkStop(p)
			}
			w.down(p.task)
		}
		w.processes = slices.DeleteFunc(w.processes, func(p *process) bool { return p.id == id })
		return nil
	})
}

// forgetUnrecorded allows for the deliveries that a crash may have the engine repeat.
func (w *world) forgetUnrecorded() {
	for _, p := range w.processes {
		clear(p.given)
		maps.Copy(p.given, p.recorded)
	}
	w.disturb()
}
