package consul

import (
	"context"
	"math/rand/v2"
	"time"

	"golang.org/x/time/rate"

	"github.com/reconcile/reconcile/engine/internal/query"
)

const (
	// One query is sent this often at most, after a burst, however fast it changes.
	minInterval = 250 * time.Millisecond
	burst       = 8

	minRetry = 250 * time.Millisecond
	maxRetry = 5 * time.Second
)

// watch reports each answer to a query, and each failure, until ctx ends.
func (c *client) watch(ctx context.Context, q query.Query, report func(query.Answer, error)) {
	defer c.use()()
	limiter := rate.NewLimiter(rate.Every(minInterval), burst)
	var index uint64
	var outage *failure
	retry := minRetry
	for limiter.Wait(ctx) == nil {
		answer, next, f := c.ask(ctx, q, index)
		switch {
		case ctx.Err() != nil:
		case f == nil:
			report(answer, nil)
			index, outage, retry = nextIndex(index, next), nil, minRetry
		case index != 0:
			// A proxy may cut a query that has been quiet. Only a fresh one can tell.
			index = 0
		default:
			// An outage keeps its first words, as each new text would be an event.
			if outage == nil || outage.class != f.class {
				outage = f
			}
			report(query.Answer{}, outage)
			sleep(ctx, retry/2+rand.N(retry/2))
			retry = min(2*retry, maxRetry)
		}
	}
}

// nextIndex returns the index to wait on. One that went back means that Consul has
// started over, and zero would never block.
func nextIndex(last, answered uint64) uint64 {
	if answered = max(answered, 1); answered < last {
		return 0
	}
	return answered
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
