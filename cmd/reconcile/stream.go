package main

import (
	"io"
	"sync"
	"time"
)

const (
	// A run that was told to stop gives up on a reader that takes nothing for stallLimit,
	// or has kept it waiting for slowLimit in all.
	stallLimit = 2 * time.Second
	slowLimit  = 10 * time.Second

	// Beyond batchSize unwritten bytes, those who can wait do. Beyond maxUnwritten, writes are dropped.
	batchSize    = 64 << 10
	maxUnwritten = 8 << 20
)

// stream is a writer that never blocks, whatever its reader does. Those who have more to
// write than it can hold, and hold up nothing by waiting, call awaitRoom first.
type stream struct {
	to      io.Writer
	leaving <-chan struct{}

	mu        sync.Mutex
	queue     []byte
	unwritten int           // the queue, and what is being written
	written   chan struct{} // closed after each write
	dropped   int
	waited    time.Duration // since leaving was closed
	abandoned bool
}

func newStream(to io.Writer, leaving <-chan struct{}) *stream {
	return &stream{to: to, leaving: leaving, written: make(chan struct{})}
}

func (s *stream) Write(b []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.abandoned || s.unwritten > maxUnwritten {
		s.dropped++
		return len(b), nil
	}
	if s.unwritten == 0 && len(b) > 0 {
		go s.drain()
	}
	s.queue, s.unwritten = append(s.queue, b...), s.unwritten+len(b)
	return len(b), nil
}

func (s *stream) drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.unwritten > 0 {
		batch := s.queue[:min(len(s.queue), batchSize)]
		if s.queue = s.queue[len(batch):]; len(s.queue) == 0 {
			s.queue = nil
		}
		s.mu.Unlock()
		_, _ = s.to.Write(batch) // the logs and the events have it all, whoever is listening here
		s.mu.Lock()
		s.unwritten -= len(batch)
		close(s.written)
		s.written = make(chan struct{})
	}
}

// takeDropped returns how many writes were dropped since it was last called.
func (s *stream) takeDropped() (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n, s.dropped = s.dropped, 0
	return n
}

// isAbandoned reports whether the reader was given up on, so that nothing is worth formatting.
func (s *stream) isAbandoned() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.abandoned
}

func (s *stream) awaitRoom() { s.awaitAtMost(batchSize) }
func (s *stream) flush()     { s.awaitAtMost(0) }

func (s *stream) awaitAtMost(unwritten int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.unwritten > unwritten && !s.abandoned {
		written := s.written
		s.mu.Unlock()
		waited, stalled := s.await(written)
		s.mu.Lock()
		s.waited += waited
		s.abandoned = s.abandoned || stalled || s.waited > slowLimit
	}
}

func (s *stream) await(written <-chan struct{}) (whileLeaving time.Duration, stalled bool) {
	select {
	case <-written:
		return 0, false
	case <-s.leaving:
	}
	began := time.Now()
	select {
	case <-written:
		return time.Since(began), false
	case <-time.After(stallLimit):
		return stallLimit, true
	}
}

// paced is a stream whose writes wait for room.
type paced struct{ *stream }

func (p paced) Write(b []byte) (int, error) {
	p.awaitRoom()
	return p.stream.Write(b)
}
