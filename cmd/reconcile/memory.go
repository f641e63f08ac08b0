package main

import (
	"runtime/debug"
	"time"

	"github.com/reconcile/reconcile/engine"
)

const (
	burstEvents = 100
	burstQuiet  = time.Second
)

// tidyAfterBursts wraps an event handler, to give memory back to the system when a
// burst of work such as a large start is over. An idle program collects garbage
// only every two minutes, and returns what that frees more slowly still.
func tidyAfterBursts(handle func(engine.Event)) func(engine.Event) {
	var count int
	var last time.Time
	timer := time.AfterFunc(burstQuiet, debug.FreeOSMemory)
	return func(e engine.Event) {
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
