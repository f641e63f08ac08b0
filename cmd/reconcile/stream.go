package main

import (
	"bytes"
	"errors"
	"io"
	"sync/atomic"
	"time"
)

// stallLimit is how long an interrupted run waits for whoever reads its output.
const stallLimit = 2 * time.Second

var errStalled = errors.New("the reader has stalled")

// stream is a writer that a reader who has stopped reading, such as a pager, cannot
// hold for ever: once leaving is closed, a write that stalls is its last.
type stream struct {
	to      io.Writer
	leaving <-chan struct{}
	stalled atomic.Bool
}

func newStream(to io.Writer, leaving <-chan struct{}) *stream {
	return &stream{to: to, leaving: leaving}
}

func (s *stream) Write(b []byte) (int, error) {
	if s.stalled.Load() {
		return 0, errStalled
	}
	done, text := make(chan error, 1), bytes.Clone(b) // the write may outlast this call
	go func() {
		_, err := s.to.Write(text)
		done <- err
	}()
	select {
	case err := <-done:
		return len(b), err
	case <-s.leaving:
	}
	select {
	case err := <-done:
		return len(b), err
	case <-time.After(stallLimit):
		s.stalled.Store(true)
		return 0, errStalled
	}
}
