package engine

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
)

// maxBacklog is how many events may wait for a slow reader.
const maxBacklog = 100_000

func publicEvent(e event.Record) api.Event {
	return api.Event{
		Time: e.Time, Address: string(e.Address), Type: string(e.Type), Reason: string(cmp.Or(e.Reason, event.Unrecorded)),
		Message: e.Message, Causes: e.Causes, Quoted: e.Quoted,
	}
}

// feed hands events to the caller's function without ever making a node wait.
type feed struct {
	mu      sync.Mutex
	backlog []event.Record
	dropped int

	more chan struct{}
	done chan struct{}
	stop chan struct{}
}

func newFeed(deliver func(api.Event)) *feed {
	f := &feed{more: make(chan struct{}, 1), done: make(chan struct{}), stop: make(chan struct{})}
	go func() {
		defer close(f.done)
		for stopping := false; !stopping; {
			select {
			case <-f.more:
			case <-f.stop:
				stopping = true
			}
			for _, e := range f.take() {
				if deliver != nil {
					deliver(publicEvent(e))
				}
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
			Time: wallClock(), Type: event.Warning, Reason: event.EventsDropped, Message: fmt.Sprintf("%d events were not shown: the output could not keep up", f.dropped),
		})
	}
	f.backlog, f.dropped = nil, 0
	return events
}

// close delivers what is left.
func (f *feed) close() error {
	close(f.stop)
	<-f.done
	return nil
}
