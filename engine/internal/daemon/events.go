package daemon

import (
	"fmt"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
)

// maxBacklog is how many events may wait for a slow reader.
const maxBacklog = 100_000

// feed hands events to the caller's function without ever making a node wait.
type feed struct {
	now func() time.Time

	mu      sync.Mutex
	backlog []event.Record
	dropped int

	more    chan struct{}
	flushes chan chan struct{} // each is closed once all that came before it is delivered
	done    chan struct{}
	stop    chan struct{}
}

func newFeed(now func() time.Time, deliver func(api.Event)) *feed {
	f := &feed{now: now, more: make(chan struct{}, 1), flushes: make(chan chan struct{}), done: make(chan struct{}), stop: make(chan struct{})}
	go func() {
		defer close(f.done)
		for stopping := false; !stopping; {
			var flushed chan struct{}
			select {
			case <-f.more:
			case flushed = <-f.flushes:
			case <-f.stop:
				stopping = true
			}
			for _, e := range f.take() {
				if deliver != nil {
					deliver(control.PublicEvent(e))
				}
			}
			if flushed != nil {
				close(flushed)
			}
		}
	}()
	return f
}

func (f *feed) publish(e event.Record) {
	f.mu.Lock()
	if len(f.backlog) < maxBacklog {
		f.backlog = append(f.backlog, e)
	} else {
		f.dropped++
	}
	f.mu.Unlock()
	select {
	case f.more <- struct{}{}:
	default:
	}
}

func (f *feed) take() []event.Record {
	f.mu.Lock()
	defer f.mu.Unlock()
	events := f.backlog
	if f.dropped > 0 {
		events = append(events, event.Record{
			Time: f.now(), Type: event.Warning, Reason: event.EventsDropped, Message: fmt.Sprintf("%d events were not shown: the output could not keep up", f.dropped),
		})
	}
	f.backlog, f.dropped = nil, 0
	return events
}

// flush returns once the events so far are delivered.
func (f *feed) flush() {
	flushed := make(chan struct{})
	f.flushes <- flushed
	<-flushed
}

// close delivers what is left.
func (f *feed) close() error {
	close(f.stop)
	<-f.done
	return nil
}

// openHistory has every event kept, counted and handed to the caller.
func (r *runner) openHistory() {
	opened := make(chan struct{})
	defer close(opened)
	r.history = event.OpenHistory(datadir.Events(r.config.DataDir), func(err error) {
		if <-opened; err != nil {
			r.env.Emit(event.Event{Type: event.Warning, Reason: event.DiskFailing, Form: "holding events in memory until they can be saved: {error}", Err: err})
		} else {
			r.env.Emit(event.Event{Type: event.Recovered, Form: "events are being saved again"})
		}
	})
	r.onClose(r.history.Close)
	r.env.Publish = func(e event.Event) {
		record := r.redactor.Load().Event(e.Record())
		r.history.Add(record)
		r.metrics.Count(e)
		r.feed.publish(record)
	}
}
