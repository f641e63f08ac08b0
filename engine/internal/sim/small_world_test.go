package sim

import (
	"context"
	"crypto"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

// smallWorld is what the worlds of external services and of streams have in common.
type smallWorld struct {
	rng      *rand.Rand
	now      time.Time
	trace    io.Writer
	keysMade int
}

func (w *smallWorld) logf(format string, args ...any) {
	if w.trace != nil {
		fmt.Fprintf(w.trace, "%14s %s\n", w.now.Sub(epoch).Round(time.Millisecond), fmt.Sprintf(format, args...))
	}
}

// newEnv returns an engine's view of the world, for as long as life lasts. It counts the
// readings of the clock, and calls spins if there are too many. Note may be nil.
func (w *smallWorld) newEnv(life context.Context, readings *int, spins func(), note func(event.Event)) *resource.Env {
	return &resource.Env{
		Random: resource.NewRandom([32]byte{byte(w.rng.Uint32()), byte(w.rng.Uint32()), byte(w.rng.Uint32()), byte(w.rng.Uint32())}),
		Log:    hclog.NewNullLogger(), Node: "n", Pacing: resource.Patient{},
		NewKey: func(jobspec.KeyType) (crypto.Signer, error) { w.keysMade++; return keys()[w.keysMade%len(keys())], nil },
		Now: func() time.Time {
			if *readings++; *readings > maxReadings && life.Err() == nil {
				spins()
			}
			return w.now
		},
		Publish: func(ev event.Event) {
			if life.Err() != nil {
				return
			}
			if w.logf("event: %s", ev.Record().Message); note != nil {
				note(ev)
			}
		},
	}
}
