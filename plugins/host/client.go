package host

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/reconcile/reconcile/plugins/awake"
	"github.com/reconcile/reconcile/plugins/driver"
)

// Client calls one driver. It re-attaches to the driver's process or launches
// one when first called, and again after a death, with back-off. Meanwhile calls
// fail at once with [driver.ErrRetry].
type Client struct {
	host   *Host
	name   string
	folder string // in the state folder

	// calls is held for reading by each call, and for writing to release the driver.
	calls sync.RWMutex

	mu      sync.Mutex
	attempt *attempt // nil between sessions
	retry   backoff
	handles map[string][]byte // by task ID, for the next driver process
}

// attempt is a session that is being opened, and then the outcome.
type attempt struct {
	done    chan struct{}
	session *session
	err     error
}

func (c *Client) session(ctx context.Context) (*session, error) {
	c.mu.Lock()
	a := c.attempt
	if a == nil {
		a = &attempt{done: make(chan struct{})}
		if a.err = c.retry.pending(); a.err != nil {
			close(a.done)
		} else if c.host.spawn(func() { c.run(a) }) {
			c.attempt = a
		}
	}
	c.mu.Unlock()

	select {
	case <-a.done:
		return a.session, a.err
	case <-ctx.Done():
		return nil, c.retryable(ctx.Err())
	case <-c.host.ctx.Done():
		return nil, c.retryable(errClosed)
	}
}

// run opens a session, and passes on its events until it ends.
func (c *Client) run(a *attempt) {
	s, err := c.host.connect(c.name, c.folder)
	if err != nil {
		a.err = c.retryable(err)
		c.finish(a.err, errors.Is(err, ErrNotRunning))
		close(a.done)
		return
	}
	log := c.host.config.Logger.With("driver", c.name, "pid", s.process.PID)
	log.Debug("attached to a driver", "launched", s.child != nil)
	if s.outdated {
		log.Info("the driver process is of an earlier build, and is replaced once it has no task")
	}
	a.session = s
	close(a.done)

	began := time.Now()
	for {
		event, err := s.events.Recv()
		if err != nil {
			break
		}
		for _, text := range event.GetWarnings() {
			log.Warn(text)
		}
		for _, id := range event.GetExited() {
			c.host.config.Changed(c.name, id)
		}
	}

	// A release ends the stream too, and must be over before that is judged.
	s.releasing.Lock()
	defer s.releasing.Unlock()
	s.err = c.retryable(s.diagnose())
	s.close()
	c.finish(s.err, s.released || time.Since(began) >= c.host.limits.stable)
	close(s.over)
	if c.host.ctx.Err() == nil {
		if !s.released {
			log.Warn("lost a driver", "error", s.err)
		}
		c.host.config.Changed(c.name, "")
	}
}

// finish makes way for the next attempt: at once if the last one was sound.
func (c *Client) finish(err error, sound bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if sound {
		c.retry = backoff{}
	}
	c.retry.fail(c.host.limits, err)
	c.attempt = nil
}

func (c *Client) retryable(err error) error {
	return driver.Errorf(driver.ErrRetry, "driver %s: %w", c.name, err)
}

// call makes one RPC within the limit, and gives its error a kind.
func (c *Client) call(ctx context.Context, s *session, limit time.Duration, rpc func(context.Context) error) error {
	callCtx, cancel := awake.WithTimeout(ctx, limit)
	defer cancel()
	defer context.AfterFunc(c.host.ctx, cancel)()
	defer s.guard(callCtx)()

	err := rpc(callCtx)
	switch code := status.Code(err); {
	case err == nil:
		return nil
	case c.host.ctx.Err() != nil:
		return c.retryable(errClosed)
	case ctx.Err() != nil:
		return c.retryable(ctx.Err())
	case awake.Expired(callCtx), code == codes.DeadlineExceeded:
		return c.retryable(context.DeadlineExceeded)
	case code == codes.Unavailable || code == codes.Canceled:
		// The end of the session, if this is one, says more than gRPC does.
		select {
		case <-s.over:
			return s.err
		case <-time.After(2 * exitGrace):
		case <-callCtx.Done():
		}
	}
	return decodeError(err)
}

// use runs calls on the current session.
func (c *Client) use(ctx context.Context, do func(*session) error) error {
	c.calls.RLock()
	defer c.calls.RUnlock()
	s, err := c.session(ctx)
	if err != nil {
		return err
	}
	return do(s)
}

// current returns the session, if there is one, once it has been opened.
func (c *Client) current() *session {
	c.mu.Lock()
	a := c.attempt
	c.mu.Unlock()
	if a == nil {
		return nil
	}
	<-a.done
	return a.session
}

// retire releases the driver if it has no task and its program has been replaced.
func (c *Client) retire() {
	c.mu.Lock()
	idle := len(c.handles) == 0
	c.mu.Unlock()
	if !idle || !c.calls.TryLock() {
		return
	}
	defer c.calls.Unlock()
	if s := c.current(); s != nil && (s.outdated || c.rebuiltSince(s)) {
		if released, _ := s.tryRelease(); released {
			<-s.over
		}
	}
}

// rebuiltSince reports whether a usable plugin file has replaced the session's. A
// built-in driver's new file is another engine's, and is left for that to launch.
func (c *Client) rebuiltSince(s *session) bool {
	if _, builtin := c.host.builtin(c.name); builtin || c.host.config.AttachOnly {
		return false
	}
	p, err := c.host.program(c.name)
	return err == nil && p.build != s.build
}

func (c *Client) close() error {
	c.calls.Lock()
	defer c.calls.Unlock()
	s := c.current()
	if s == nil {
		return nil
	}
	var err error
	if !c.host.config.AttachOnly {
		_, err = s.tryRelease()
	}
	s.end(errClosed)
	if err != nil {
		return c.retryable(err)
	}
	return nil
}
