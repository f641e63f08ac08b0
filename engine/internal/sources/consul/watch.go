package consul

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

const (
	// One query is sent this often at most, after a burst, however fast it changes.
	minInterval = 250 * time.Millisecond
	burst       = 8

	minRetry = 250 * time.Millisecond
	maxRetry = 5 * time.Second
)

// FromEnvironment returns the Consul that its own variables describe. It contacts nothing.
func FromEnvironment(log hclog.Logger) Server { return newClient(log) }

// Watch implements [Server].
func (c *client) Watch(ctx context.Context, p *loop.Pass, w Watch) {
	p.Go(ctx, func(ctx context.Context, _ func()) { c.watch(ctx, w.Query, w.Seen, w.Report) })
}

// watch reports each answer to a query, and each failure, until ctx ends. The last
// answer that is known had the index seen.
func (c *client) watch(ctx context.Context, q query.Query, seen uint64, report func(_ query.Answer, index uint64, _ error)) {
	defer c.use()()
	limiter := rate.NewLimiter(rate.Every(minInterval), burst)
	at := position{seen: seen}
	var outage *failure
	retry := minRetry
	for limiter.Wait(ctx) == nil {
		answer, next, f := c.ask(ctx, q, at)
		switch {
		case ctx.Err() != nil:
		case f == nil:
			report(answer, next, nil)
			// Zero would never block.
			at, outage, retry = position{wait: max(next, 1), seen: next}, nil, minRetry
		case at.wait != 0:
			// A proxy may cut a query that has been quiet. Only a fresh one can tell.
			at.wait = 0
		default:
			// An outage keeps its first words, as each new text would be an event.
			if outage == nil || outage.class != f.class {
				outage = f
			}
			report(query.Answer{}, 0, outage)
			sleep(ctx, retry/2+rand.N(retry/2))
			retry = min(2*retry, maxRetry)
		}
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
