package spiffe

import (
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/resource"
)

const (
	// lagAfter is how long a stream may leave an update unread before it is reported.
	lagAfter = 5 * time.Second

	// comeBackWithin is how long a rotation waits for a client whose stream has ended. It covers
	// the longest pauses that gRPC and go-spiffe make between attempts, of 2 minutes and 30 s.
	comeBackWithin = 3 * time.Minute

	// awayPoll is how often the process of such a client is looked for, while it is waited for.
	awayPoll = time.Second
)

// storedClient is a process that has made a call, and the least that it is known to have.
type storedClient struct {
	Call  Call            `json:"call"`
	PID   int             `json:"pid"`
	Marks []resource.Mark `json:"marks,omitempty"`
}

func (c storedClient) equal(o storedClient) bool {
	return c.Call == o.Call && c.PID == o.PID && slices.Equal(c.Marks, o.Marks)
}

// storedClients is a client and those that are just like it. The record is written whenever a
// stream opens, and a process may have a hundred.
type storedClients struct {
	storedClient
	More int `json:"more,omitempty"`
}

func (c storedClients) equal(o storedClients) bool {
	return c.More == o.More && c.storedClient.equal(o.storedClient)
}

func addStored(all []storedClients, c storedClient) []storedClients {
	for i := range all {
		if c.equal(all[i].storedClient) {
			all[i].More++
			return all
		}
	}
	return append(all, storedClients{storedClient: c})
}

// client outlasts its stream, as a process goes on using what it was sent. Its endpoint's lock guards it.
type client struct {
	storedClient
	has string // for people

	stream      *Stream // nil while it is away
	leftAt      time.Time
	behindSince time.Time
}

// lacksKeys reports whether a message would give the client a root or key, or a leaf of another key.
func (c *client) lacksKeys(m *Message) bool {
	return m != nil && slices.ContainsFunc(m.marks, func(mark resource.Mark) bool { return !slices.Contains(c.Marks, mark) })
}

// expect adds the clients of the last engine, which now have their time to come back.
func (e *Endpoint) expect(stored []storedClients) {
	now := e.env.Now()
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range stored {
		for range 1 + c.More {
			e.clients = append(e.clients, &client{storedClient: c.storedClient, leftAt: now})
		}
	}
}

// forget drops the clients that will not come back. It returns the processes among them that
// still run, and that a rotation was waiting for.
func (e *Endpoint) forget(runs func(pid int) bool) (abandoned []int) {
	now := e.env.Now()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.clients = slices.DeleteFunc(e.clients, func(c *client) bool {
		switch {
		case c.stream != nil:
			return false
		case !runs(c.PID):
			return true
		case !resource.Elapsed(now, c.leftAt, comeBackWithin):
			return false
		}
		if e.offer != nil && c.lacksKeys(e.offer.messages[c.Call]) && !slices.Contains(abandoned, c.PID) {
			abandoned = append(abandoned, c.PID)
		}
		return true
	})
	return abandoned
}

// census is an endpoint's clients at one moment.
type census struct {
	// marks is what all of them have, and all that any of them may use.
	marks []resource.Mark

	streams []resource.Stream
	stored  []storedClients
	pending []*Stream // not yet admitted
	next    time.Time // when time alone may change this
}

func (e *Endpoint) census() census {
	now := e.env.Now()
	e.mu.Lock()
	defer e.mu.Unlock()
	all := census{streams: make([]resource.Stream, 0, len(e.clients))}
	for _, call := range calls {
		if m := e.offer.messages[call]; m != nil {
			all.marks = resource.MergeMarks(all.marks, m.marks)
		}
	}
	for _, c := range e.clients {
		m := e.offer.messages[c.Call]
		state, next := c.review(m, now)
		if state != "" {
			all.streams = append(all.streams, resource.Stream{Call: string(c.Call), PID: c.PID, State: state, Has: c.has})
		}
		if c.stream != nil && !c.stream.admitted {
			all.pending = append(all.pending, c.stream)
		}
		if m == nil || !slices.Equal(c.Marks, m.marks) {
			all.marks = resource.MergeMarks(all.marks, c.holds(m, now))
		}
		all.stored = addStored(all.stored, c.storedClient)
		all.next = resource.Earliest(all.next, next)
	}
	return all
}

// review compares a client with what is on offer. One that is away and lacks nothing has no state.
func (c *client) review(m *Message, now time.Time) (_ resource.StreamState, next time.Time) {
	switch s := c.stream; {
	case s == nil && c.lacksKeys(m):
		return resource.StreamAway, now.Add(awayPoll)
	case s == nil:
		return "", time.Time{}
	case m != nil && m.sameAs(s.read) && s.sent == s.read:
		// A new key under a root that it has changes the marks, and not the bytes.
		c.Marks, c.behindSince = m.marks, time.Time{}
		return resource.StreamCurrent, time.Time{}
	case c.behindSince.IsZero() || now.Before(c.behindSince):
		c.behindSince = now
	}
	if due := c.behindSince.Add(lagAfter); now.Before(due) {
		return resource.StreamSending, due
	}
	return resource.StreamLagging, c.giveUpAt(now)
}

// giveUpAt returns when a lagging stream ceases to keep a revoked key trusted, or zero once it has.
func (c *client) giveUpAt(now time.Time) time.Time {
	if end := c.behindSince.Add(comeBackWithin); now.Before(end) {
		return end
	}
	return time.Time{}
}

// holds returns the marks of a client, which may have read anything that was sent since it last did.
func (c *client) holds(m *Message, now time.Time) []resource.Mark {
	if m == nil {
		return c.Marks
	}
	marks := resource.Between(c.Marks, m.marks)
	if c.stream != nil && !c.behindSince.IsZero() && c.giveUpAt(now).IsZero() {
		return slices.DeleteFunc(marks, func(mark resource.Mark) bool { return mark.Role == resource.Uses })
	}
	return marks
}
