package consul

import (
	"context"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// position is how far a watch has got, in Consul's indexes.
type position struct {
	wait uint64 // the answer is to be newer than this, or come at once if it is zero
	seen uint64 // an answer that is older than this is believed only of the leader
}

// wait returns how long the next query may block. An agent counts a connection until its
// query ends, even if the engine is gone. So an engine asks for a quarter of its age, and
// however often it is restarted, only the queries of a few engines are left at any time.
func (c *client) wait() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.began.IsZero() {
		c.began = time.Now()
	}
	return min(max(time.Since(c.began)/4, minWait), maxWait)
}

// ask returns the answer to a query once it is newer than at, or after a while.
func (c *client) ask(ctx context.Context, q query.Query, at position) (_ query.Answer, index uint64, f *failure) {
	// Any server may answer, so that a cluster with no leader can still be read.
	options, limit := &api.QueryOptions{Datacenter: q.Datacenter, Near: q.Near, AllowStale: true}, requestTimeout
	if at.wait != 0 {
		select {
		case c.blocking <- struct{}{}:
			options.WaitIndex, options.WaitTime = at.wait, c.wait()
			held := options.WaitTime + options.WaitTime/16 // which Consul adds, to spread its answers
			limit += held
			defer func(ends time.Time) {
				if f == nil {
					<-c.blocking
				} else { // the agent may hold it to its end
					time.AfterFunc(time.Until(ends), func() { <-c.blocking })
				}
			}(time.Now().Add(held))
		default:
			sleep(ctx, pollInterval)
			_ = c.polls.Wait(ctx) // the query fails as well if ctx has ended
		}
	}
	conn, err := c.connect()
	if err != nil {
		return query.Answer{}, 0, misconfigured(err)
	}
	defer c.release(conn)
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if options.WaitIndex == 0 {
		select {
		case c.brief <- struct{}{}:
			defer func() { <-c.brief }()
		case <-ctx.Done():
			return query.Answer{}, 0, conn.explain(q, ctx.Err())
		}
	}

	answer, meta, err := conn.readCurrent(ctx, q, options, at.seen)
	if err != nil {
		f = conn.explain(q, err)
	} else {
		f = conn.checkACLs(ctx, q, answer, meta)
	}
	if f != nil {
		c.discard(conn)
		return query.Answer{}, 0, f
	}
	return answer, meta.LastIndex, nil
}

// readCurrent reads from any server, and asks the leader if that one is behind. With no
// leader, an answer that lags will do, but not one that is older than what has been seen.
func (c *connection) readCurrent(ctx context.Context, q query.Query, options *api.QueryOptions, seen uint64) (query.Answer, *api.QueryMeta, error) {
	answer, meta, err := c.read(q, options.WithContext(ctx))
	if err != nil {
		return answer, meta, err
	}
	ofLeader := &api.QueryOptions{Datacenter: q.Datacenter, Near: q.Near}
	if meta.LastIndex < seen {
		return c.read(q, ofLeader.WithContext(ctx))
	}
	if meta.LastContact > maxLag {
		ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
		defer cancel()
		if current, meta, err := c.read(q, ofLeader.WithContext(ctx)); err == nil {
			return current, meta, nil
		}
	}
	return answer, meta, nil
}
