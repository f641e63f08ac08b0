package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
)

const eventsMethod control.Method[eventsRequest, []event.Entry] = "events"

// reconnectEvery is how often a follower looks for the next engine.
const reconnectEvery = 250 * time.Millisecond

// EventQuery says which events are wanted.
type EventQuery struct {
	// Address keeps the events of one job, group, task or resource, and of what
	// belongs to it. It is any run of whole parts of an address, or empty for all.
	Address string

	// Types keeps the events of these types. Empty keeps all.
	Types []string

	// Tail is how many past events to begin with. Negative means all that are kept.
	Tail int

	// Follow goes on with new events, through restarts of the engine, until the
	// context ends.
	Follow bool

	// Offline, if set, is told each time that the engine is found not to be running.
	Offline func(error)
}

// Validate reports a type that no event has.
func (q EventQuery) Validate() error {
	for _, name := range q.Types {
		if err := event.Type(name).Check(); err != nil {
			return err
		}
	}
	return nil
}

type eventsRequest struct {
	Address string   `json:"address,omitempty"`
	Types   []string `json:"types,omitempty"`
	After   int64    `json:"after,omitempty"`
	Tail    int      `json:"tail"`
	Follow  bool     `json:"follow,omitempty"`
}

func (q eventsRequest) pick(entries []event.Entry) []event.Entry {
	var picked []event.Entry
	for _, e := range entries {
		if (len(q.Types) == 0 || slices.Contains(q.Types, string(e.Type))) && e.Address.Has(q.Address) {
			picked = append(picked, e)
		}
	}
	if q.Tail >= 0 {
		picked = picked[max(0, len(picked)-q.Tail):]
	}
	return picked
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
		record := r.conceal().event(e.Record())
		r.history.Add(record)
		r.metrics.Count(e)
		r.feed.publish(record)
	}
}

func (r *runner) handleEvents(ctx context.Context, q eventsRequest, send func([]event.Entry) error) error {
	sendPicked := func(entries []event.Entry) error {
		for batch := range slices.Chunk(q.pick(entries), 512) {
			if err := send(batch); err != nil {
				return err
			}
		}
		return nil
	}
	past, _ := r.history.After(q.After)
	if err := sendPicked(past); err != nil || !q.Follow {
		return err
	}
	if q.Tail = -1; len(past) > 0 {
		q.After = past[len(past)-1].ID
		// An entry with no event tells the follower where to resume.
		if err := send([]event.Entry{{ID: q.After}}); err != nil {
			return err
		}
	}
	return r.history.Follow(ctx, q.After, sendPicked)
}

// Events calls receive with each event, oldest first. With no engine running it
// reads the history that the last one left, and returns [ErrNoEngine] if there is none.
func (c Client) Events(ctx context.Context, query EventQuery, receive func(api.Event) error) error {
	if err := query.Validate(); err != nil {
		return err
	}
	q := eventsRequest{Address: query.Address, Types: query.Types, Tail: query.Tail, Follow: query.Follow}
	var refused error
	deliver := func(entries []event.Entry) error {
		for _, e := range entries {
			if q.After, q.Tail = e.ID, -1; e.Type != "" && refused == nil {
				refused = receive(publicEvent(e.Record))
			}
		}
		return refused
	}
	offline := func(err error) {
		if query.Offline != nil {
			query.Offline(err)
		}
	}

	// The past is fetched whole, as the engine would hang up on a reader in a pager.
	var past []event.Entry
	err := eventsMethod.Stream(ctx, c.socketDir(), q, func(entries []event.Entry) error {
		if query.Follow {
			return deliver(entries)
		}
		past = append(past, entries...)
		return nil
	})
	if err == nil {
		err = deliver(past)
	}
	told := errors.Is(err, ErrNoEngine)
	if told {
		saved, readErr := event.ReadHistory(datadir.Events(c.DataDir))
		if len(saved) == 0 {
			return errors.Join(err, readErr)
		}
		offline(err)
		err = deliver(append(q.pick(saved), event.Entry{ID: saved[len(saved)-1].ID}))
	}
	for query.Follow && refused == nil && ctx.Err() == nil {
		switch {
		case errors.Is(err, ErrNoEngine):
			if !told {
				offline(err)
			}
			told = true
		case err != nil && !errors.Is(err, control.ErrCutOff):
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(reconnectEvery):
		}
		q.Tail = -1
		err = eventsMethod.Stream(ctx, c.socketDir(), q, deliver)
		told = told && errors.Is(err, ErrNoEngine)
	}
	if query.Follow {
		return refused
	}
	return err
}
