package liveness

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

// hog keeps its worker until it is let go.
type hog chan struct{}

func (h hog) Reconcile(context.Context, *loop.Pass) loop.Result {
	<-h
	return loop.Result{}
}

func TestBeatFailsUnlessTheLoopRunsAndHasAWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := loop.New(time.Now, func(_, _ loop.View) {})
		p := New(l, time.Now)
		defer p.Close()
		beat := func() error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			return p.Beat(ctx)
		}
		l.Apply([]loop.Spec{p.Spec()})
		must.ErrorIs(t, beat(), errStuck)
		go l.Run(t.Context())
		must.NoError(t, beat())

		stuck := make(hog)
		var specs []loop.Spec
		for i := range 1000 {
			specs = append(specs, loop.Spec{Address: loop.Address(fmt.Sprint(i)), Node: stuck})
		}
		l.Apply(append(specs, p.Spec()))
		must.ErrorIs(t, beat(), errStuck)
		close(stuck)
		must.NoError(t, beat())
	})
}
