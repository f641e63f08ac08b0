package sim

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/task"
)

var vaultBlock = input{kind: login, name: "vault", mode: noop}

func (w *world) logins() int {
	return len(slices.DeleteFunc(slices.Clone(w.vault.leases), func(l *lease) bool { return !l.token }))
}

func TestTokensAndLeasesAreRenewedToTheirMaximumAndThenReplaced(t *testing.T) {
	w := settled(t, oneGroup(1, vaultBlock, reading(fromLease, hup)))
	pid := w.processOf(first).status.PID
	w.advance(2 * time.Hour)
	// A token is replaced when a third of its TTL is left of its 11 minutes.
	must.Between(t, 12, w.logins(), 14)
	must.Greater(t, 3*w.logins(), w.vault.renewals)
	must.Eq(t, pid, w.processOf(first).status.PID)
	must.Between(t, 2, len(w.liveLeases()), 4)
	w.stop()
	must.SliceEmpty(t, w.liveLeases())
}

func TestWhatAScaledDownTaskHeldIsRevokedWhenVaultIsBack(t *testing.T) {
	in := reading(fromLease, hup)
	j := oneGroup(2, vaultBlock, in)
	w := settled(t, j)
	kept, dropped := w.inProcess(first, in).leases[0], w.inProcess("j/g.1/t", in).leases[0]
	w.setVaultDown(true)
	w.edit(j.edited(func(j *job) { j.groups[0].count = 1 }))
	w.advance(30 * time.Second)
	w.kill()
	must.SliceLen(t, 4, w.liveLeases())
	w.settle()
	must.True(t, dropped.parent.revoked)
	must.True(t, slices.Equal([]*lease{kept.parent, kept}, w.liveLeases()))
}

func TestADenialFailsOnlyItsJobAndOnlyWhileItLasts(t *testing.T) {
	inputs := []input{vaultBlock, reading(fromKV, hup)}
	w := newWorld(1, &job{signerTTL: day, groups: []group{
		{name: "g", count: 1, inputs: inputs}, {name: "sibling", count: 1, inputs: inputs}, {name: "other", count: 1, inputs: inputs, apart: true},
	}})
	w.deny("g")
	w.boot()
	w.advance(2 * time.Second)
	must.SliceLen(t, 1, w.engine.Tasks.Denials())
	must.SliceLen(t, 1, w.running())
	bystander := w.processOf("k/other.0/t")
	must.NotNil(t, bystander)

	w.settle()
	must.NoError(t, w.broken)
	must.SliceLen(t, 3, w.running())
	must.True(t, bystander == w.processOf("k/other.0/t"))
}

func TestWorkResumesWithinTheBackOffCapAfterALongOutage(t *testing.T) {
	in := reading(fromKV, restart)
	w := settled(t, oneGroup(1, in))
	w.vault.calls = nil
	w.setVaultDown(true)
	w.set(fromKV, "meanwhile")
	w.advance(3 * time.Hour)
	must.True(t, w.told(func(e event.Event) bool { return e.Type == event.Failed && errors.Is(e.Err, fault.ErrUnreachable) }))
	must.SliceEmpty(t, w.actions)
	must.Between(t, 3*360, len(w.vault.calls), 3*360+10)

	w.setVaultDown(false)
	w.advance(retryCap)
	must.StrContains(t, w.holding(first, in), "meanwhile")
	must.SliceLen(t, 1, w.actions)
}

func TestAFullDiskCostsOneLogin(t *testing.T) {
	w := settled(t, oneGroup(1, vaultBlock))
	w.fillDisk(true)
	w.rotate(vaultBlock.address(first), false)
	w.advance(time.Minute)
	w.settle()
	must.Eq(t, 2, w.logins())
	must.Eq(t, w.vault.leases[1].name, w.onDisk(first, vaultBlock).text)
}

func TestAStopWithAFullDiskDoesNotSpin(t *testing.T) {
	w := settled(t, twoGroups([]input{vaultBlock}, nil))
	w.fillDisk(true)
	w.stop()
	must.NoError(t, w.broken)
	must.SliceEmpty(t, w.running())
}

func TestATokenIsKeptForItsProcessWhenTheClockIsSetBack(t *testing.T) {
	j := oneGroup(1, vaultBlock)
	w := settled(t, j)
	w.jump(-time.Minute)
	w.edit(j.edited(func(j *job) { j.groups[0].inputs = nil }))
	w.advance(2 * time.Minute)
	must.SliceLen(t, 1, w.liveLeases())
	w.stop()
	must.SliceEmpty(t, w.liveLeases())
}

func TestANewRunDoesNotStartATaskOnTheLeaseOfTheLast(t *testing.T) {
	in := reading(fromLease, hup)
	in.reads = append(in.reads, fromKV)
	w := settled(t, oneGroup(1, in))
	w.stop()
	// The lease is there at once. The template waits for the other read, and then its write is slow.
	var calls int
	w.hold = func(call string) {
		if call == "vault reply" && len(w.vault.leases) == 2 {
			calls++
			w.drain()
		} else if call == "write" {
			w.advance(5 * time.Second)
		}
	}
	w.boot()
	w.advance(time.Minute)
	must.Positive(t, calls)
	must.True(t, w.inProcess(first, in).leases[0] == w.vault.leases[1])
}

func TestARollingGroupStartsOnNoRevokedLeaseWhileAnotherSourceIsDown(t *testing.T) {
	in := input{kind: template, name: "both", mode: restart, reads: []string{fromRemote, fromLease}}
	w := settled(t, oneGroup(2, vaultBlock, in))
	w.stop()
	must.SliceEmpty(t, w.liveLeases())
	w.setOutage(true)
	w.boot()
	w.advance(10 * time.Second)
	must.False(t, w.inProcess(first, in).leases[0].revoked)
}

func TestATemplateThatReturnsToALeaseThatWasGivenUpGetsANewOne(t *testing.T) {
	shared, other := reading(fromLease, hup), reading(fromLease, hup)
	other.reads = []string{fromFile}
	j := twoGroups([]input{shared}, []input{shared})
	w := settled(t, j)
	w.stopByHand(task.Selector{Job: "j", Group: "other", Index: task.AnyIndex})
	w.edit(j.edited(func(j *job) { j.groups[0].inputs = []input{other} }))
	w.advance(10 * time.Second)
	must.SliceEmpty(t, w.liveLeases())
	w.edit(j.edited(func(*job) {}))
	w.advance(10 * time.Second)
	must.False(t, w.inProcess(first, shared).leases[0].revoked)
}
