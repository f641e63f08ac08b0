package ui

import (
	"bytes"
	"context"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/api"
)

const (
	// Each bounds both the past that a page is sent, and one batch of what is new.
	maxEvents = 500
	maxStarts = 30
	maxLines  = 1000

	maxLineSize = 4 << 10

	batchEvery = 50 * time.Millisecond
)

// startTypes are the events that tell why a task's processes came and went.
var startTypes = []string{"started", "restarted", "restored", "exited", "stopped"}

type event struct {
	api.Event
	CauseAddresses []string `json:"cause_addresses,omitempty"`

	// Headline is the message, less the cause that the page shows below it.
	Headline string `json:"headline"`
}

func eventOf(e api.Event) event {
	shown := event{Event: e, CauseAddresses: e.CauseAddresses, Headline: e.Message}
	if e.Quoted {
		shown.Headline = strings.TrimSuffix(e.Message, ": "+e.Causes[0])
	}
	return shown
}

type line struct {
	Time   time.Time `json:"time"`
	Stderr bool      `json:"stderr,omitempty"`
	Text   string    `json:"text"`

	// Continues says that Text goes on the end of the last line of its stream.
	Continues bool `json:"continues,omitempty"`
}

// splitter makes printable lines of one stream's chunks, which may end within a line.
type splitter struct {
	size int // of the line so far
}

func (s *splitter) split(chunk api.LogChunk, add func(line)) {
	for piece := range bytes.Lines(chunk.Text) {
		text := bytes.TrimRight(piece, "\r\n")
		if room := maxLineSize - s.size; room >= 0 {
			shown := api.Printable(string(text[:min(len(text), room)]))
			if len(text) > room {
				shown += "…"
			}
			add(line{Time: chunk.Time, Stderr: chunk.Stderr, Text: shown, Continues: s.size > 0})
		}
		if s.size += len(text); bytes.HasSuffix(piece, []byte("\n")) {
			s.size = 0
		}
	}
}

// batch is the latest of some items, so that a flood costs the browser nothing.
type batch[T any] struct {
	limit int

	mu      sync.Mutex
	items   []T
	skipped int
}

type batched[T any] struct {
	Items   []T `json:"items"`
	Skipped int `json:"skipped,omitempty"`
}

func (b *batch[T]) add(item T) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.items = append(b.items, item); len(b.items) > b.limit {
		b.items, b.skipped = b.items[1:], b.skipped+1
	}
}

func (b *batch[T]) flush(out *stream, name string) {
	b.mu.Lock()
	message := batched[T]{b.items, b.skipped}
	b.items, b.skipped = nil, 0
	b.mu.Unlock()
	if len(message.Items) > 0 {
		_ = send(out, name, message) // a failure ends the stream
	}
}

func (s *Server) serveHistory(w http.ResponseWriter, r *http.Request) {
	q := r.URL.Query()
	query := api.EventQuery{Address: q.Get("address"), Types: q["type"], Tail: maxEvents, Follow: true}
	if err := query.Validate(); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	s.streaming(func(ctx context.Context, out *stream) { s.sendHistory(ctx, query, q.Has("task"), out) })(w, r)
}

// sendHistory streams the events of an address, and for a task also its starts and its output.
func (s *Server) sendHistory(ctx context.Context, query api.EventQuery, isTask bool, out *stream) {
	events, starts, lines := &batch[event]{limit: maxEvents}, &batch[event]{limit: maxStarts}, &batch[line]{limit: maxLines}
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { s.followEvents(ctx, query, events) })
	if isTask {
		group.Go(func() {
			s.followEvents(ctx, api.EventQuery{Address: query.Address, Types: startTypes, Tail: maxStarts, Follow: true}, starts)
		})
		group.Go(func() { s.followLogs(ctx, query.Address, lines) })
	}
	for ticks := time.Tick(batchEvery); ctx.Err() == nil; <-ticks {
		events.flush(out, "events")
		starts.flush(out, "starts")
		lines.flush(out, "lines")
	}
}

// followEvents keeps trying until the data directory has a history. From then on, the client
// follows that through restarts of the engine by itself.
func (s *Server) followEvents(ctx context.Context, query api.EventQuery, to *batch[event]) {
	keepTrying(ctx, func() {
		_ = s.config.Engine.Events(ctx, query, func(e api.Event) error { // the state's stream tells of a missing engine
			query.Tail = 0
			to.add(eventOf(e))
			return nil
		})
	})
}

func (s *Server) followLogs(ctx context.Context, task string, to *batch[line]) {
	query := api.LogQuery{Address: task, Stdout: true, Stderr: true, Tail: maxLines, Follow: true}
	var stdout, stderr splitter
	keepTrying(ctx, func() {
		_ = s.config.Engine.Logs(ctx, query, func(chunk api.LogChunk) error { // the task may have yet to start
			query.Tail = 0
			if chunk.Stderr {
				stderr.split(chunk, to.add)
			} else {
				stdout.split(chunk, to.add)
			}
			return nil
		})
	})
}
