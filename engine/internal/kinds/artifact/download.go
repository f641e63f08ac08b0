package artifact

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/internal/kinds/artifact/fetch"
	"github.com/reconcile/reconcile/engine/internal/kinds/artifact/unpack"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

const (
	// progressGap is how often a download says how far it has come.
	progressGap = 500 * time.Millisecond

	// costly is the most work that may be done again and again.
	costly = 1 << 20
)

// available is the output of a download.
type available struct {
	source    string
	folder    string // empty if a dry run would have had to fetch it
	digest    string
	size      int64
	fetchedAt time.Time

	// unasked says that a run would ask the server whether it has changed.
	unasked bool

	// asOf is set for launches. One that began later has to ask the server again.
	asOf time.Time
}

// Describe implements [resource.Describer].
func (a *available) Describe() resource.Description {
	return resource.Description{IssuedAt: a.fetchedAt, Notes: []string{fmt.Sprintf("%s from %s", size(a.size), a.source)}}
}

// download is the node of one source. A goroutine fetches, and tries until it has succeeded.
type download struct {
	cache   *Cache
	address loop.Address
	key     string
	spec    jobspec.Download

	// forLaunches is set if it may change, and is wanted by launches until they have their files.
	forLaunches bool

	output *available
	hurry  chan struct{} // ends the wait for a retry

	mu         sync.Mutex
	state      transfer
	lastLaunch time.Time // when the latest one began to want it
}

type transfer struct {
	asked    bool // by hand
	running  bool
	failed   bool // at least once
	err      error
	retryAt  time.Time
	progress loop.Progress
}

// demand keeps a node apart for each request, so that a wrong URL holds up no right one with the same checksum.
// Launched is zero for a task that is no launch.
func (c *Cache) demand(spec jobspec.Download, launched time.Time) loop.Demand {
	key := c.keyOf(spec, !launched.IsZero())
	address := loop.NewAddress(downloadKind, c.digest(spec, key)[:12])
	return loop.Demand{Address: address, Kind: downloadKind, New: func() loop.Node {
		return &download{
			cache: c, address: address, key: key, spec: spec, hurry: make(chan struct{}, 1),
			forLaunches: !launched.IsZero() && !spec.Pinned(), lastLaunch: launched,
		}
	}}
}

// launched records that a launch began at a time, which may be zero, and returns that of the latest.
func (d *download) launched(at time.Time) time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lastLaunch = later(d.lastLaunch, at)
	return d.lastLaunch
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func (d *download) update(change func(*transfer)) transfer {
	d.mu.Lock()
	defer d.mu.Unlock()
	change(&d.state)
	return d.state
}

// Rotate implements [resource.Rotator].
func (d *download) Rotate(revoke bool) error {
	if revoke {
		return errors.New("--revoke is for a signer or an issuer key")
	}
	if d.update(func(t *transfer) { t.asked, t.err = !d.spec.Pinned(), nil }).running {
		select {
		case d.hurry <- struct{}{}:
		default:
		}
	}
	return nil
}

// Drop implements [loop.Dropper].
func (d *download) Drop(context.Context) {
	d.cache.track(d, false)
	d.cache.wake(sweepAddress)
}

// isCurrent reports whether the server need not be asked. One that may change its content is asked
// once a run, and for each launch.
func (d *download) isCurrent(record *cached) bool {
	if record == nil || d.spec.Pinned() {
		return record != nil
	}
	return record.Run == d.cache.env.Run && !d.launched(time.Time{}).After(record.CheckedAt)
}

func (d *download) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	d.cache.track(d, true)
	// In this order, as the goroutine stores its record before it says that it has ended.
	t := d.update(func(*transfer) {})
	record, err := d.cache.find(d.key)
	if err != nil {
		return loop.Result{Err: err}
	}
	if !t.running && (!d.isCurrent(record) || t.asked) {
		t = d.update(func(t *transfer) { *t = transfer{asked: t.asked, running: true} })
		if err := d.cache.host.Download(ctx, p, d.run); err != nil {
			d.update(func(t *transfer) { *t = transfer{} })
			return d.publishUnasked(record)
		}
	}
	result := loop.Result{Err: t.err, RetryAt: t.retryAt, Progress: t.progress, Withdraw: true}
	switch {
	case record != nil && record.Size > d.spec.MaxSize:
		result.Err, result.RetryAt = d.explain(unpack.TooLarge(d.spec.MaxSize)), d.cache.env.Now().Add(time.Hour)
	case record != nil && d.forLaunches && !t.failed:
		// Even while it asks for a later launch, or a stream of them would starve the earlier ones.
		result.Output = d.publish(record, false, record.CheckedAt)
	case d.isCurrent(record) || (record != nil && t.failed):
		result.Output = d.publish(record, false, time.Time{})
	}
	return result
}

func (d *download) publish(record *cached, unasked bool, asOf time.Time) *available {
	next := available{d.spec.String(), record.Folder, record.Digest, record.Size, record.FetchedAt, unasked, asOf}
	if d.output == nil || *d.output != next {
		d.output = &next
	}
	return d.output
}

func (d *download) publishUnasked(record *cached) loop.Result {
	if record == nil {
		if record = new(cached); d.output == nil {
			d.cache.env.Emit(event.Event{
				Address: d.address, Type: event.Created, Form: "fetched {detail}", Detail: d.spec.String(),
				Causes: event.New.Because(d.spec.String() + " has not been downloaded yet").List(),
			})
		}
	}
	return loop.Result{Output: d.publish(record, true, time.Time{})}
}

func (d *download) explain(err error) error { return hide(d.spec, fmt.Errorf("%s: %w", d.spec, err)) }

func (d *download) run(ctx context.Context, poke func()) {
	defer d.cache.wake(sweepAddress)
	if wait, why := d.cache.restFor(d.key); wait > 0 && !d.update(func(*transfer) {}).asked && !d.pause(ctx, wait, why, poke) {
		return
	}
	var furthest int64
	count := sync.OnceFunc(func() { d.cache.countTransfer(d.key) })
	for failures := 0; ; failures++ {
		a := &fetch.Attempt{Download: d.spec, Patience: fetch.Patience}
		charge := func() {
			if a.Work() > costly {
				count()
			}
		}
		stop := d.report(a, furthest, failures == 0, func() {
			charge() // now, as the engine may not live to see the end
			poke()
		})
		err := d.try(ctx, a, charge)
		if stop(); ctx.Err() != nil {
			return
		}
		if err == nil {
			d.update(func(t *transfer) { *t = transfer{} })
			poke()
			return
		}
		furthest = max(furthest, a.Work())
		if !d.pause(ctx, retryDelay(failures, a.Work(), a.RetryAfter, err), err, poke) {
			return
		}
	}
}

// pause shows an error until it is time for the next attempt, and reports whether that is still wanted.
func (d *download) pause(ctx context.Context, wait time.Duration, why error, poke func()) bool {
	d.update(func(t *transfer) {
		t.failed, t.err, t.retryAt, t.progress = true, d.explain(why), d.cache.env.Now().Add(wait), loop.Progress{}
	})
	poke()
	select {
	case <-ctx.Done():
	case <-d.hurry:
	case <-time.After(wait):
	}
	return ctx.Err() == nil
}

// retryDelay spares a server the more, the more it has sent in vain.
func retryDelay(failures int, work int64, asked time.Duration, err error) time.Duration {
	least, most := 500*time.Millisecond, 15*time.Second
	switch reason := event.ReasonOf(err); {
	case reason == event.ChecksumMismatch || reason == event.BadArchive || reason == event.TooLarge:
		least, most = 10*time.Second, time.Hour
	case work > costly:
		least, most = 2*time.Second, 10*time.Minute
	}
	return max(min(least<<min(failures, 12), most), min(asked, time.Hour))
}

// report publishes an attempt's progress until stop is called. An attempt advances only
// beyond the furthest that any has come, or one that always breaks off would for ever.
func (d *download) report(a *fetch.Attempt, furthest int64, announce bool, poke func()) (stop func()) {
	done := make(chan struct{})
	var group sync.WaitGroup
	group.Go(func() {
		ticks := time.NewTicker(progressGap)
		defer ticks.Stop()
		for {
			select {
			case <-done:
				return
			case <-ticks.C:
			}
			if announce {
				announce = false
				d.cache.env.Emit(event.Event{Address: d.address, Type: event.Waiting, Reason: event.Downloading, Form: "downloading {detail}", Detail: d.spec.String()})
			}
			work := a.Work()
			d.update(func(t *transfer) {
				t.progress, t.retryAt = loop.Progress{Text: d.spec.String() + ": " + a.Progress(), Advancing: work > furthest}, time.Time{}
				if t.progress.Advancing {
					t.err = nil
				}
			})
			furthest = max(furthest, work)
			poke()
		}
	})
	return func() {
		close(done)
		group.Wait()
	}
}

func (d *download) try(ctx context.Context, a *fetch.Attempt, charge func()) error {
	c := d.cache
	folder, end, err := c.beginFill(ctx, d.key)
	if err != nil {
		return err
	}
	defer end()
	asked := d.update(func(t *transfer) { t.retryAt = time.Time{} }).asked
	old, err := c.find(d.key)
	if err != nil || (d.isCurrent(old) && !asked) {
		return err
	}
	if a.Dir = c.path(folder); old != nil {
		a.Have = old.Validator
	}
	began := later(c.env.Now(), d.launched(time.Time{})) // even if the clock has been set back
	result, err := a.Run(ctx)
	charge()
	unchanged := errors.Is(err, fetch.ErrUnchanged) || (err == nil && old != nil && result.Digest == old.Digest)
	if err != nil && !unchanged {
		return err
	}
	storeErr := c.change(d.key, func(record *cached) bool {
		if record.Run, record.CheckedAt = c.env.Run, began; !unchanged {
			record.Result, record.Folder, record.FetchedAt, record.InVain = result, folder, c.env.Now(), streak{}
		} else if err == nil {
			record.Validator = result.Validator
		}
		return true
	})
	if storeErr != nil || unchanged {
		return errors.Join(storeErr, c.host.RemoveAll(a.Dir))
	}
	e := event.Event{Address: d.address, Type: event.Created, Form: "fetched {detail}", Detail: fmt.Sprintf("%s (%s)", d.spec, size(result.Size))}
	if old != nil {
		e.Type = event.Updated
	}
	c.env.Emit(e)
	// Another source of the same content need wait no longer for its own server.
	c.each(d.key, func(other *download) {
		if other != d && d.spec.Pinned() {
			_ = other.Rotate(false) // only a revocation fails
		}
	})
	return nil
}
