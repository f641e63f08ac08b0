package sim

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
)

func TestSettingTheClockBackDoesNotReviveWhatAStopRevoked(t *testing.T) {
	in := reading(fromLease, hup)
	in.reads = append(in.reads, fromFile)
	w := settled(t, oneGroup(1, vaultBlock, in))
	w.beginStop()
	w.advance(time.Second)
	must.SliceEmpty(t, w.liveLeases())
	w.kill()
	w.stopping = false

	w.jump(-5 * time.Second)
	w.unset(fromFile) // so that the template cannot be rendered again
	w.boot()
	w.advance(time.Minute)
	must.SliceEmpty(t, w.running())
	w.set(fromFile, "0")
	w.settle()
}

func TestARestartOfTheEngineDoesNotReviveWhatAStopRevoked(t *testing.T) {
	in := reading(fromLease, hup)
	in.reads = append(in.reads, fromFile)
	w := settled(t, oneGroup(1, in))
	w.beginStop()
	w.advance(time.Second)
	must.SliceEmpty(t, w.liveLeases())
	w.stopping = false
	w.unset(fromFile) // so that the template cannot be rendered again
	for range 2 {     // the first replaces the lease
		w.kill()
		w.boot()
		w.advance(10 * time.Second)
		must.SliceEmpty(t, w.running())
	}
	w.set(fromFile, "0")
	w.settle()
}

func TestALeaseIsKeptForAProcessThatWasToldOfItJustBeforeACrash(t *testing.T) {
	in := reading(fromLease, hup)
	w := settled(t, oneGroup(1, in))
	w.whenHeld("deliver reply", w.kill)
	w.rotate("secret."+leasePath, false)
	w.drain()
	told := w.inProcess(first, in).leases[0]
	must.True(t, told == w.vault.leases[1])

	// The engine has no record of that, and a third lease comes before it can say it again.
	w.boot()
	w.whenHeld("deliver", func() {
		w.rotate("secret."+leasePath, false)
		w.setDriverDown(true)
	})
	w.advance(time.Minute)
	must.True(t, w.onDisk(first, in).leases[0] == w.vault.leases[2])
	must.False(t, told.revoked)
	w.settle()
	w.advance(time.Minute)
	must.True(t, told.revoked)
}

// unset deletes a file that templates read.
func (w *world) unset(name string) {
	w.logf("* %s is deleted", name)
	w.must(w.files.Remove(sourceDir, taskdir.Files{List: []taskdir.File{{Path: name}}}))
	w.touched(sourceDir.Abs(name))
}
