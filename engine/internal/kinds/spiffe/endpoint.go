package spiffe

import (
	"bytes"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/reconcile/reconcile/engine/internal/resource"
)

// The limits for one task.
const (
	MaxStreams   = 128
	maxCallRate  = 1000 // a second, and at once
	maxAudiences = 16
	maxAudience  = 1024 // bytes
)

var errNotReady = status.Error(codes.Unavailable, "the task's identity is not ready; `reconcile status` says why")

// Endpoint is the Workload API of one task. Its errors are gRPC statuses. It is safe for concurrent use.
type Endpoint struct {
	env   *resource.Env
	wake  func() // has its node run
	calls *rate.Limiter

	// These are its node's alone.
	listener Listener
	stored   *record
	lagging  int

	mu      sync.Mutex
	offer   *offer
	clients []*client // oldest first
	process Process
	changed chan struct{} // closed when process changes
}

// Process is the task that an endpoint is for.
type Process struct {
	PID                 int // zero until it is known to run
	Container, Confined bool
}

func newEndpoint(env *resource.Env, wake func()) *Endpoint {
	return &Endpoint{env: env, wake: wake, calls: rate.NewLimiter(maxCallRate, maxCallRate), changed: make(chan struct{})}
}

// Process returns the task's process, and a channel that is closed when that is out of date.
func (e *Endpoint) Process() (Process, <-chan struct{}) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.process, e.changed
}

func (e *Endpoint) setProcess(p Process) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if p != e.process {
		close(e.changed)
		e.process, e.changed = p, make(chan struct{})
	}
}

func (e *Endpoint) current() *offer {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.offer
}

func (e *Endpoint) setOffer(o *offer) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.offer = o
	for _, c := range e.clients {
		if c.stream != nil {
			c.stream.signal()
		}
	}
}

// begin counts a call against the task's rate, and returns what is on offer.
func (e *Endpoint) begin() (*offer, error) {
	// The limiter has the monotonic clock, so a wall clock that is set back refuses no call.
	if !e.calls.Allow() {
		return nil, status.Errorf(codes.Unavailable, "a task may make %d calls a second; try again later", maxCallRate)
	}
	if o := e.current(); o != nil {
		return o, nil
	}
	return nil, errNotReady
}

// Stream is one open call. Its sender takes each message from Next, and says when that has been read.
type Stream struct {
	endpoint *Endpoint
	client   *client
	wake     chan struct{}

	admitted   bool // the store knows of it
	sent, read *Message
}

// Open starts a stream for a process. One that had such a stream before is taken to be back.
func (e *Endpoint) Open(call Call, pid int) (*Stream, error) {
	o, err := e.begin()
	if err != nil {
		return nil, err
	}
	if o.messages[call] == nil || (call == X509SVID && !e.env.Now().Before(o.expires)) {
		return nil, errNotReady
	}
	s, err := e.attach(call, pid, o.messages[call])
	if err == nil {
		e.wake()
	}
	return s, err
}

func (e *Endpoint) attach(call Call, pid int, first *Message) (*Stream, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var open int
	s := &Stream{endpoint: e, wake: make(chan struct{}, 1)}
	for _, c := range e.clients {
		if c.stream != nil {
			open++
		} else if s.client == nil && c.PID == pid && c.Call == call {
			s.client = c
		}
	}
	if open >= MaxStreams {
		return nil, status.Errorf(codes.ResourceExhausted, "a task may have %d streams open; close some, or share one source", MaxStreams)
	}
	if s.client == nil {
		if len(e.clients)-open >= MaxStreams {
			oldest := slices.IndexFunc(e.clients, func(c *client) bool { return c.stream == nil })
			e.clients = slices.Delete(e.clients, oldest, oldest+1)
		}
		s.client = &client{storedClient: storedClient{Call: call, PID: pid, Marks: first.marks}}
		e.clients = append(e.clients, s.client)
	}
	s.client.stream, s.client.behindSince = s, time.Time{}
	return s, nil
}

// admit lets streams have their first message. Until the store knew of them, a crash would
// have left clients with a bundle that no rotation waits for.
func (e *Endpoint) admit(streams []*Stream) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, s := range streams {
		s.admitted = true
		s.signal()
	}
}

func (s *Stream) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Wake has a token when Next may have a message.
func (s *Stream) Wake() <-chan struct{} { return s.wake }

// Next returns what to send, or nil if that would not differ from the last.
func (s *Stream) Next() *Message {
	s.endpoint.mu.Lock()
	defer s.endpoint.mu.Unlock()
	m := s.endpoint.offer.messages[s.client.Call]
	if !s.admitted || m == nil || m.sameAs(s.sent) {
		return nil
	}
	s.sent = m
	return m
}

func (m *Message) sameAs(other *Message) bool {
	return other != nil && bytes.Equal(m.Bytes, other.Bytes)
}

// Delivered says that the client has read the last message from Next.
func (s *Stream) Delivered() {
	e, now := s.endpoint, s.endpoint.env.Now()
	e.mu.Lock()
	s.read = s.sent
	s.client.Marks, s.client.has, s.client.behindSince = s.read.marks, s.read.summary, time.Time{}
	// One pass of the node does for all the streams of an update, so only the last to read it asks
	// for one. If that stream never reads, the pass comes when it is due to be reported as lagging.
	last := !slices.ContainsFunc(e.clients, func(c *client) bool { return c.stream != nil && now.Before(c.behindSince.Add(lagAfter)) })
	e.mu.Unlock()
	if last {
		e.wake()
	}
}

// Close says that the stream has ended. Its client may well live on with what it has.
func (s *Stream) Close() {
	now := s.endpoint.env.Now()
	s.endpoint.mu.Lock()
	s.client.stream, s.client.leftAt = nil, now
	s.endpoint.mu.Unlock()
	s.endpoint.wake()
}
