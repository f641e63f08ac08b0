package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/reconcile/reconcile/engine/api"
)

const (
	burstEvents = 100
	burstQuiet  = time.Second
)

// delayFirstCollection lets the heap grow to some 30 MiB before it is first collected,
// which spares a start-up several collections. A GOGC of the user's stands.
func delayFirstCollection() {
	if os.Getenv("GOGC") == "" {
		garbage := new([64]byte)
		runtime.AddCleanup(garbage, func(usual int) { debug.SetGCPercent(usual) }, debug.SetGCPercent(800))
	}
}

// tidyAfterBursts wraps an event handler, to give memory back to the system when a
// burst of work such as a large start is over. An idle program collects garbage
// only every two minutes, and returns what that frees more slowly still.
func tidyAfterBursts(handle func(api.Event)) func(api.Event) {
	var count int
	var last time.Time
	timer := time.AfterFunc(burstQuiet, debug.FreeOSMemory)
	return func(e api.Event) {
		handle(e)
		if e.Time.Sub(last) > burstQuiet {
			count = 0
		}
		last = e.Time
		if count++; count >= burstEvents {
			timer.Reset(burstQuiet)
		}
	}
}
