package sim

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/task"
)

// fate makes the random choices of a history.
type fate struct {
	*world
	versions []*job
}

func pick[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

func (f fate) oneIn(n int) bool { return f.rng.IntN(n) == 0 }

// upTo returns a duration of which short ones are as likely as long ones.
func (f fate) upTo(d time.Duration) time.Duration {
	return time.Duration(f.rng.Int64N(int64(d >> f.rng.IntN(10))))
}

func (f fate) step() {
	f.hold = f.maybeHold
	if f.crashIn == 0 && f.oneIn(3) {
		f.crashIn, f.crashLands = 1+f.rng.IntN(1<<f.rng.IntN(6)), f.oneIn(2)
	}
	f.mend()
	for range 1 + f.rng.IntN(2) {
		switch {
		case len(f.vault.calls) > 0 && f.oneIn(4):
			f.changeVault()
		case f.hasOutside() && f.oneIn(3):
			f.changeCA()
		case f.oneIn(4):
			f.upset()
		case f.oneIn(8):
			f.command()
		default:
			f.change()
		}
	}
	switch {
	case f.oneIn(12):
		f.settle()
	case f.healthy() && f.oneIn(3):
		f.advance(time.Duration(f.rng.Int64N(int64(5 * time.Minute))))
	default:
		f.advance(f.upTo(time.Minute))
	}
}

// mend ends each trouble sooner or later.
func (f fate) mend() {
	if f.full && f.oneIn(2) {
		f.fillDisk(false)
	}
	if f.driverDown && f.oneIn(2) {
		f.setDriverDown(false)
	}
	if f.engine != nil && f.awaitsOperator() && f.oneIn(3) {
		f.startByHand(f.anySelector())
	}
	if f.outage && f.oneIn(3) {
		f.setOutage(false)
	}
	if f.vault.down && f.oneIn(2) {
		f.setVaultDown(false)
	}
	if f.vault.denies != "" && f.oneIn(2) {
		f.deny("")
	}
	if f.ca.mood != "" && f.oneIn(3) {
		f.setMood("")
	}
	if !f.oneIn(5) {
		f.boot()
	}
	if f.oneIn(2) {
		f.land()
	}
}

// change is what can happen at any moment, even in the middle of a call.
func (f fate) change() {
	t := pick(f.rng, f.job.tasks...)
	switch f.rng.IntN(14) {
	case 0, 1, 2, 3, 4:
		// With so few values, a source often goes back to an earlier one.
		f.set(pick(f.rng, fromFile, fromRemote, fromVariable), fmt.Sprint(f.rng.IntN(3)))
	case 5, 6:
		next := pick(f.rng, f.versions...)
		_, err := next.load()
		f.must(err)
		f.edit(next)
	case 7, 8:
		f.crashTask(t.address)
	case 9:
		f.restartByHand(t.address)
	case 10:
		f.rotate(f.anyInput(t), false)
	case 11, 12:
		f.rotate(pick(f.rng, "signer.a", "signer.a", "signer.b", "issuer.ES256"), f.oneIn(3))
	case 13:
		f.setOutage(true)
	}
}

// anyInput returns the address of one of a task's inputs, or of none.
func (f fate) anyInput(t instance) string {
	if len(t.addresses) == 0 {
		return t.address + "/template.none"
	}
	return pick(f.rng, t.addresses...)
}

// anySelector picks a job, a group, an instance, or a task that keeps running.
func (f fate) anySelector() task.Selector {
	t := pick(f.rng, f.job.tasks...)
	p := loop.Address(t.address).Parts()
	s := task.Selector{Job: p.Job, Group: p.Group, Index: pick(f.rng, p.Index, task.AnyIndex)}
	if f.oneIn(6) {
		s.Group, s.Index = "", task.AnyIndex
	} else if f.oneIn(3) && !t.runsOnce() {
		s.Task = p.Task
	}
	return s
}

func (f fate) command() {
	switch s := f.anySelector(); f.rng.IntN(4) {
	case 0, 1:
		f.stopByHand(s)
	case 2:
		f.startByHand(s)
	case 3:
		f.restartAll(s)
	}
}

// meanwhile is what can happen without the engine.
func (f fate) meanwhile() {
	if f.oneIn(2) {
		f.set(pick(f.rng, fromFile, fromRemote), fmt.Sprint(f.rng.IntN(3)))
	} else if f.oneIn(2) {
		f.crashTask(pick(f.rng, f.job.tasks...).address)
	}
}

func (f fate) changeVault() {
	t := pick(f.rng, f.job.tasks...)
	switch f.rng.IntN(8) {
	case 0, 1:
		f.set(fromKV, fmt.Sprint(f.rng.IntN(3)))
	case 2:
		f.setVaultDown(true)
	case 3:
		f.vault.loseReply = true
	case 4:
		f.deny(t.role())
	case 5:
		if live := f.liveLeases(); live != nil {
			f.revokeInVault(pick(f.rng, live...))
		}
	case 6, 7:
		f.rotate(pick(f.rng, t.address+"/", "")+"secret."+leasePath, false)
	}
}

func (f fate) upset() {
	t := pick(f.rng, f.job.tasks...)
	switch f.rng.IntN(14) {
	case 0, 1:
		f.damage(f.anyInput(t), f.oneIn(2))
	case 2, 3:
		f.kill()
	case 4:
		f.setDriverDown(true)
	case 5:
		f.loseReply = f.oneIn(2)
		f.loseRequest = !f.loseReply
	case 6:
		f.fillDisk(true)
	case 7:
		f.reboot()
	case 8:
		f.stop()
	case 9, 10:
		f.jump(f.upTo(2 * time.Hour))
	case 11:
		f.jump(-f.upTo(time.Hour))
	case 12:
		f.pauseEngine(f.upTo(20*time.Minute), f.meanwhile)
	case 13:
		f.pauseDriver(f.upTo(3 * time.Minute))
	}
}

func (f fate) maybeHold(call string) {
	if !f.oneIn(12) {
		return
	}
	f.logf("* held: %s", call)
	f.noteHold()
	if f.oneIn(16) {
		f.pauseEngine(f.upTo(2*time.Minute), f.meanwhile)
	}
	for range 1 + f.rng.IntN(2) {
		f.change()
		f.advance(f.upTo(4 * time.Second))
	}
	f.logf("* released: %s", call)
}
