package host

import "time"

// backoff spaces out launches of a driver that keeps failing.
type backoff struct {
	err   error
	delay time.Duration
	until time.Time
}

// fail records a failure. The first is retried at once, and later ones after
// a growing pause.
func (b *backoff) fail(l limits, err error) {
	b.err, b.until = err, time.Now().Add(b.delay)
	b.delay = min(max(2*b.delay, l.minBackoff), l.maxBackoff)
}

// pending returns the last failure, for as long as the pause after it lasts.
func (b *backoff) pending() error {
	if time.Now().Before(b.until) {
		return b.err
	}
	return nil
}
