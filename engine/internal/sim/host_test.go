package sim

import (
	"context"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/kinds/confirm"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/plugins/driver"
)

const hostSteps = 20

var hostHistories = flag.Uint64("host-histories", 0, "how many histories of an external service to run")

// liveOnHost runs one history of a host to its end or its first violation.
func liveOnHost(seed uint64, prepare func(*hostWorld)) *hostWorld {
	w := &hostWorld{
		smallWorld: smallWorld{rng: rand.New(rand.NewPCG(seed, 2)), now: epoch}, files: taskdir.Overlay(nil), installed: map[string][]byte{hostConfigPath: []byte("theirs")},
		wrapDriver: func(d hostEngineDriver) task.Driver { return d }, wrapDialer: func(d confirm.Dialer) confirm.Dialer { return d },
	}
	modes := []string{"signal", "reload", "script", "restart"}
	w.job = hostJob{config: pick(w.rng, modes...), certificate: pick(w.rng, modes...), onFailure: pick(w.rng, "report", "report", "restart")}
	w.owed, w.service.slow = map[string]bool{}, pick(w.rng, 0, time.Second, hostTimeout/2)
	prepare(w)
	w.logf("%+v", w.job)
	if w.setValue("0"); w.rng.IntN(4) > 0 {
		w.startService()
	}
	for i := 0; i < hostSteps && w.broken == nil; i++ {
		if w.now = w.now.Add(time.Millisecond); w.rng.IntN(4) > 0 {
			w.boot()
		}
		w.happen(i)
		w.advance(pick(w.rng, 0, 0, 500*time.Millisecond, 3*time.Second, 3*time.Second, 30*time.Second, 2*time.Minute))
	}
	if w.broken == nil {
		w.settle()
	}
	return w
}

// happen is one thing that the host, its service or its operator does.
func (w *hostWorld) happen(step int) {
	e, s := w.engine, &w.service
	rotate := func(address loop.Address, revoke bool) {
		w.logf("* rotate %s", address)
		e.Loop.Do(context.Background(), address, loop.Call{Before: func(n loop.Node) error { return n.(resource.Rotator).Rotate(revoke) }})
	}
	switch n := w.rng.IntN(16); {
	case n <= 1:
		w.logf("* the value changes")
		w.setValue(fmt.Sprint(step + 1))
	case n == 2:
		w.logf("* someone restarts the service")
		w.startService()
	case n == 3 && s.pid != 0:
		w.logf("* someone stops the service")
		w.mayStart = w.doubts > 0
		w.stopService()
	case n == 4:
		s.deaf = !s.deaf
		w.logf("* reloads fail: %t", s.deaf)
	case n == 5 && w.served() != nil && s.previous != nil:
		w.logf("* the port falls back")
		s.leaf, w.fellBack = s.previous, s.previous
	case n == 6:
		w.logf("* someone edits the installed config")
		w.installed[hostConfigPath] = []byte("drift")
		w.touched(hostConfigPath)
	case n == 7:
		w.logf("* the machine reboots")
		w.kill()
		w.boots++
		w.startService()
	case n == 8:
		w.loseReply = true
	case e == nil:
	case n == 9:
		w.kill()
	case n == 10:
		w.crashIn, w.crashLands = 1+w.rng.IntN(10), w.rng.IntN(2) == 0
	case n == 11:
		w.logf("* the job is edited")
		w.job.revision = 1 - w.job.revision
		if err := e.apply(); !errors.Is(err, errCrashed) {
			w.must(err)
		}
	case n == 12:
		w.logf("* stop")
		e.Tasks.Advance(task.Stopping)
		if w.advance(time.Second); w.engine != nil {
			if _, err := e.Finish(); !errors.Is(err, errCrashed) {
				w.must(err)
			}
		}
		w.kill()
	case n == 13:
		rotate("signer.default", true)
	default:
		rotate(hostCertificate, false)
	}
}

func TestHistoriesOfAServiceThatOthersStart(t *testing.T) {
	if *onlySeed != 0 {
		must.NoError(t, liveOnHost(*onlySeed, func(w *hostWorld) { w.trace = t.Output() }).broken)
		return
	}
	count := sample(*hostHistories, 100, 30)
	var actions, repeats, rootsDropped, failures int
	for seed := *firstSeed; seed < *firstSeed+count && failures < 20; seed++ {
		w := liveOnHost(seed, func(*hostWorld) {})
		if actions, repeats, rootsDropped = actions+w.actions, repeats+w.repeats, rootsDropped+w.rootsDropped; w.broken != nil {
			failures++
			t.Errorf("%v\nreplay: go test ./engine/internal/sim -run %s -seed %d", w.broken, t.Name(), seed)
		}
	}
	t.Logf("%d histories: %d actions, of which %d repeated one that was not confirmed; %d roots retired", count, actions, repeats, rootsDropped)
	must.Positive(t, min(repeats, rootsDropped))
}

type (
	droppedReloads  struct{ hostEngineDriver }
	restartsAtStop  struct{ hostEngineDriver }
	blindToDowntime struct{ hostEngineDriver }
	dialsTheDisk    struct{ w *hostWorld }
)

func (droppedReloads) Reload(context.Context, string) error { return nil }

func (d restartsAtStop) Stop(ctx context.Context, id, signal string, timeout time.Duration) error {
	if d.w.service.pid != 0 {
		_ = d.Restart(ctx, id)
	}
	return d.hostEngineDriver.Stop(ctx, id, signal, timeout)
}

func (d blindToDowntime) Recover(ctx context.Context, id string, handle []byte) (driver.Status, error) {
	status, err := d.hostEngineDriver.Recover(ctx, id, handle)
	status.Down = ""
	return status, err
}

func (d dialsTheDisk) Leaf(context.Context, confirm.Target) (*x509.Certificate, error) {
	return d.w.installedLeaf(), nil
}

func TestBugsPlantedOnAHostAreCaught(t *testing.T) {
	inDriver := func(wrap func(hostEngineDriver) task.Driver) func(*hostWorld) {
		return func(w *hostWorld) { w.wrapDriver = wrap }
	}
	lies := func(w *hostWorld) { w.wrapDialer = func(confirm.Dialer) confirm.Dialer { return dialsTheDisk{w} } }
	for want, plant := range map[promise]func(*hostWorld){
		noLostChange:     inDriver(func(d hostEngineDriver) task.Driver { return droppedReloads{d} }),
		noNeedlessAction: inDriver(func(d hostEngineDriver) task.Driver { return restartsAtStop{d} }),
		notOursToStart:   inDriver(func(d hostEngineDriver) task.Driver { return blindToDowntime{d} }),
		confirmIsTrue:    lies,
		trustFirst:       lies,
	} {
		caught := false
		for seed := uint64(1); seed <= 200 && !caught; seed++ {
			caught = errors.Is(liveOnHost(seed, plant).broken, want)
		}
		must.True(t, caught, must.Sprint(want))
	}
}
