package resource

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"
)

func TestPortGateKeepsStartsAndBorrowedPortsApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g PortGate
		took := func(fn func()) time.Duration {
			since := time.Now()
			fn()
			return time.Since(since).Round(time.Second)
		}
		start := func() { g.Start(t.Context())() }
		var giveBack func()
		borrow := func() { giveBack = g.Borrow(t.Context()) }

		must.Zero(t, took(borrow))
		time.AfterFunc(5*time.Second, giveBack)
		must.Eq(t, 5*time.Second, took(start))
		must.Eq(t, bindTime, took(borrow))

		// Neither waits for ever for the other.
		must.Eq(t, maxStartWait, took(start))
		giveBack()
		must.Zero(t, took(func() { g.Start(t.Context()) }))
		must.Eq(t, maxBorrowWait, took(borrow))
	})
}
