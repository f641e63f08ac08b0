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

	// gcPercent is below Go's 100, as an engine is mostly idle and its memory counts for more.
	gcPercent = 70
)

// delayFirstCollection lets the heap grow to some 30 MiB before it is first collected,
// which spares a start-up several collections. A GOGC of the user's stands.
func delayFirstCollection() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(800)
		runtime.AddCleanup(new([64]byte), func(percent int) { debug.SetGCPercent(percent) }, gcPercent)
	}
}

// tidyAfterBursts wraps an event handler, to give memory back to the system when a
// burst of work such as a large start is over. An idle program collects garbage
// only every two minutes, and returns what that frees more slowly still.
func tidyAfterBursts(handle func(api.Event)) func(api.Event) {
	var count int
	var last time.Time
	timer := time.AfterFunc(burstQuiet, func() {
		runtime.GC() // twice, as the store's pool of pages outlasts one collection
		debug.FreeOSMemory()
	})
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
