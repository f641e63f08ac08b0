package control

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
)

// reconnectEvery is how often a follower looks for the next engine.
const reconnectEvery = 250 * time.Millisecond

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

// HandleEvents serves the events of a history.
func HandleEvents(mux *http.ServeMux, history *event.History) {
	events.HandleStream(mux, func(ctx context.Context, q eventsRequest, send func([]event.Entry) error) error {
		return q.serve(ctx, history, send)
	})
}

func (q eventsRequest) serve(ctx context.Context, history *event.History, send func([]event.Entry) error) error {
	sendPicked := func(entries []event.Entry) error {
		for batch := range slices.Chunk(q.pick(entries), 512) {
			if err := send(batch); err != nil {
				return err
			}
		}
		return nil
	}
	past, _ := history.After(q.After)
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
	return history.Follow(ctx, q.After, sendPicked)
}

// Events calls receive with each event, oldest first. With no engine running it
// reads the history that the last one left, and returns [api.ErrNoEngine] if there is none.
func (c Client) Events(ctx context.Context, query api.EventQuery, receive func(api.Event) error) error {
	if err := query.Validate(); err != nil {
		return err
	}
	q := eventsRequest{Address: query.Address, Types: query.Types, Tail: query.Tail, Follow: query.Follow}
	var refused error
	deliver := func(entries []event.Entry) error {
		for _, e := range entries {
			if q.After, q.Tail = e.ID, -1; e.Type != "" && refused == nil {
				refused = receive(PublicEvent(e.Record))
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
	err := events.stream(ctx, c.socketDir(), q, func(entries []event.Entry) error {
		if query.Follow {
			return deliver(entries)
		}
		past = append(past, entries...)
		return nil
	})
	if err == nil {
		err = deliver(past)
	}
	told := errors.Is(err, api.ErrNoEngine)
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
		case errors.Is(err, api.ErrNoEngine):
			if !told {
				offline(err)
			}
			told = true
		case err != nil && !errors.Is(err, errCutOff) && !errors.Is(err, errSilent):
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(reconnectEvery):
		}
		q.Tail = -1
		err = events.stream(ctx, c.socketDir(), q, deliver)
		told = told && errors.Is(err, api.ErrNoEngine)
	}
	if query.Follow {
		return refused
	}
	return err
}

// PublicEvent returns an event as callers see it.
func PublicEvent(e event.Record) api.Event {
	return api.Event{
		Time: e.Time, Address: string(e.Address), Type: string(e.Type), Reason: string(cmp.Or(e.Reason, event.Unrecorded)),
		Message: e.Message, Causes: e.Causes, Quoted: e.Quoted, CauseAddresses: loop.Strings(e.CauseAddresses),
	}
}
