package sim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/engine/internal/trust/keyring"
	"github.com/reconcile/reconcile/plugins/driver"
)

func TestTheSimulationCatchesPlantedBugs(t *testing.T) {
	for name, c := range map[string]struct {
		plant func(*world)
		want  error
	}{
		"one signal in five is lost on the way": {want: noLostChange, plant: func(w *world) {
			sent := new(int)
			w.wrapDriver = func(d task.Driver) task.Driver { return lossy{d, sent} }
		}},
		"each signal is sent twice": {want: noNeedlessAction, plant: func(w *world) {
			w.wrapDriver = func(d task.Driver) task.Driver { return stuttering{d} }
		}},
		"a repeated start makes another process": {want: oneCopy, plant: func(w *world) {
			starts := map[string]int{}
			w.wrapDriver = func(d task.Driver) task.Driver { return notIdempotent{d, starts} }
		}},
		"a signer's next key signs before it is delivered": {want: trustFirst, plant: func(w *world) {
			w.wrapShared = func(s shared.Store) shared.Store { return hasty{s} }
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var h historian
			for seed := uint64(1); seed <= 1000; seed++ {
				if w := h.live(seed, c.plant); errors.Is(w.broken, c.want) {
					t.Logf("seed %d: %v", seed, w.broken)
					must.NoError(t, h.live(seed, func(*world) {}).broken, must.Sprint("the same seed without the bug"))
					return
				}
			}
			t.Fatal("1,000 histories did not catch it")
		})
	}
}

type lossy struct {
	task.Driver
	sent *int
}

func (d lossy) Signal(ctx context.Context, id, signal string) error {
	if *d.sent++; *d.sent%5 == 0 {
		return nil
	}
	return d.Driver.Signal(ctx, id, signal)
}

type stuttering struct{ task.Driver }

func (d stuttering) Signal(ctx context.Context, id, signal string) error {
	return errors.Join(d.Driver.Signal(ctx, id, signal), d.Driver.Signal(ctx, id, signal))
}

// notIdempotent knows a process by its handle alone, so a start whose answer was
// lost is not recognised.
type notIdempotent struct {
	task.Driver
	starts map[string]int
}

func (d notIdempotent) Start(ctx context.Context, t driver.Task) (driver.Status, error) {
	if d.starts[t.ID]++; d.starts[t.ID] > 1 {
		t.ID += fmt.Sprint("-", d.starts[t.ID])
	}
	return d.Driver.Start(ctx, t)
}

func (d notIdempotent) Recover(ctx context.Context, id string, handle []byte) (driver.Status, error) {
	if handle == nil {
		return driver.Status{}, driver.ErrGone
	}
	return d.Driver.Recover(ctx, id, handle)
}

// hasty stores each next key of a signer as long since trusted.
type hasty struct{ shared.Store }

func (s hasty) Swap(ctx context.Context, w shared.Write) error {
	var ring keyring.Ring
	if strings.HasPrefix(w.Key, shared.Signers) && json.Unmarshal(w.Value, &ring) == nil && ring.Next != nil {
		ring.TrustedAt = ring.Next.CreatedAt.Add(-day)
		w.Value, _ = json.Marshal(ring)
	}
	return s.Store.Swap(ctx, w)
}
