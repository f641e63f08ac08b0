package host

import (
	"math"
	"time"
)

// unlimited is the limit of a call that lasts as long as its caller wants.
const unlimited time.Duration = math.MaxInt64

// limits bounds everything that a driver can make the engine wait for. Time in which
// the engine is paused does not count.
type limits struct {
	launch time.Duration // from exec to the handshake
	answer time.Duration // for what a live driver answers at once
	exit   time.Duration // for a driver that has agreed to exit
	call   time.Duration // for a task call, on top of a Stop's own timeout
	start  time.Duration // for Start, which may pull an image

	// probe is how often a driver is checked for life while a call waits on it.
	probe time.Duration

	// A driver that lasted for stable is launched again at once. Otherwise the
	// pause doubles from minBackoff to maxBackoff.
	stable, minBackoff, maxBackoff time.Duration
}

var defaultLimits = limits{
	launch: 10 * time.Second,
	answer: 10 * time.Second,
	exit:   5 * time.Second,
	call:   time.Minute,
	start:  30 * time.Minute,
	probe:  2 * time.Second,

	stable: 2 * time.Second, minBackoff: 50 * time.Millisecond, maxBackoff: 10 * time.Second,
}
