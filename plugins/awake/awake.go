// Package awake has timers that count only the time in which this process ran. So a
// SIGSTOP, a frozen cgroup or a paused machine uses up nobody's timeout.
package awake

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	// A timer advances in steps, each a share of its whole time and within these bounds.
	steps   = 8
	minStep = 20 * time.Millisecond
	maxStep = time.Second

	// maxLateness is how late a step may end before it is taken to hold a pause.
	maxLateness = 250 * time.Millisecond
)

// Timer calls a function once the process has run for some time. A step that holds a
// pause is taken again, so what happened during the pause is seen before the timer fires.
type Timer struct {
	fire, ping func()
	step       time.Duration

	mu              sync.Mutex
	timer           *time.Timer
	left            time.Duration
	began           time.Time // the present step
	paused, stopped bool
}

// AfterFunc is [time.AfterFunc] for the time in which this process runs.
func AfterFunc(d time.Duration, fire func()) *Timer { return AfterFuncWith(func() {}, d, fire) }

// AfterFuncWith counts only the time in which another process runs as well. Ping is
// called after each step, and returns when that process has answered.
func AfterFuncWith(ping func(), d time.Duration, fire func()) *Timer {
	t := &Timer{fire: fire, ping: ping, step: min(max(d/steps, minStep), maxStep), left: max(d, 0), began: time.Now()}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.timer = time.AfterFunc(t.next(), t.advance)
	return t
}

func (t *Timer) next() time.Duration { return min(t.step, t.left) }

func (t *Timer) late() bool { return time.Since(t.began) > t.next()+maxLateness }

func (t *Timer) advance() {
	t.ping()
	t.mu.Lock()
	if t.late() {
		t.paused = true
	} else {
		t.left -= time.Since(t.began)
	}
	t.began = time.Now()
	due := !t.stopped && t.left <= 0
	if t.stopped = t.stopped || due; !t.stopped {
		t.timer.Reset(t.next())
	}
	t.mu.Unlock()
	if due {
		t.fire()
	}
}

// Stop keeps the timer from firing, and reports whether it has met with a pause.
func (t *Timer) Stop() (paused bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.paused = t.paused || !t.stopped && t.late()
	t.stopped = true
	t.timer.Stop()
	return t.paused
}

// WithTimeout is [context.WithTimeout] for the time in which this process runs. The
// context has no deadline, and only [Expired] tells its timeout from a cancellation.
func WithTimeout(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	timer := AfterFunc(d, func() { cancel(context.DeadlineExceeded) })
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

// Expired reports whether a context ended by a timeout.
func Expired(ctx context.Context) bool {
	return errors.Is(context.Cause(ctx), context.DeadlineExceeded)
}
