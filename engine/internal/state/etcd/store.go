// Package etcd is the [shared.Store] of many hosts. It owns the layout of the
// keys under a prefix, their sealing, this host's lease and name, and the local
// copy from which a host works while etcd is out of reach.
//
// The view is always etcd as it was at one revision, but for this host's own
// announcements and the others' progress, which has a watch of its own. It is listed
// anew for each connection and then follows a watch, so a compaction, a lost connection
// and a restored etcd are all the same case.
package etcd

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

const (
	// patience is how long etcd may be silent or without a leader before this host
	// says that it is cut off. An election takes less.
	patience = 3 * time.Second

	minRetry = 100 * time.Millisecond
	maxRetry = 2 * time.Second

	// leaveTime bounds the goodbye of an engine that stops.
	leaveTime = 2 * time.Second
)

// errUnmigrated says that a data directory has shared state of its own.
var errUnmigrated = errors.New("this data directory has signers, issuer keys or variables of its own, which --store would set aside; " +
	"move them into etcd with `reconcile store migrate`, or give them up with `reconcile store migrate --discard-local`")

// Host is the engine that a [Store] serves.
type Host struct {
	Node  string
	Local *store.Store
	Wake  func(addresses ...loop.Address)
}

// Store implements [shared.Store].
type Store struct {
	*shared.View
	target target
	key    store.Key
	host   Host // zero for a command, which has no lease and keeps no copy

	existing bool // an empty prefix is left empty

	stop    context.CancelFunc
	running sync.WaitGroup
	flush   chan struct{}

	// These belong to the goroutine that connects.
	membership membership
	lease      clientv3.LeaseID
	named      bool // the node's name has been this process's

	mu       sync.Mutex
	session  *session // nil between connections
	revision int64
	changed  chan struct{} // closed and replaced when the above or health changes
	health   error
	trouble  error // why there is no session
	alarm    *time.Timer
	heard    time.Time // when the lease was last known to be whole

	announced map[string][]byte // nil once withdrawn
	unsent    map[string]bool
	sending   bool // what was unsent is on its way
	serial    int64

	wantProgress map[loop.Address]bool // the nodes that watch it
}

// Open returns a store whose view is the local copy. It contacts nothing.
func Open(config Config, key store.Key, host Host) (*Store, error) {
	s, err := newStore(config, key, host)
	if err != nil {
		return nil, err
	}
	if err := CheckNode(host.Node); err != nil {
		return nil, err
	}
	var entries []shared.Entry
	if s.membership, entries, err = recall(host.Local); err != nil {
		return nil, err
	}
	s.Set(entries...)
	return s, nil
}

// Connect returns a started store for a command, once its view is current. An
// empty prefix is [ErrNoStore] unless create is set, which binds it to the key.
func Connect(ctx context.Context, config Config, key store.Key, create bool) (*Store, error) {
	s, err := newStore(config, key, Host{Wake: func(...loop.Address) {}})
	if err != nil {
		return nil, err
	}
	s.existing = !create
	s.Start(ctx)
	ctx, cancel := context.WithTimeout(ctx, 2*requestTime)
	defer cancel()
	err = s.await(ctx, func() bool { return s.session != nil || decisive(s.trouble) })
	s.mu.Lock()
	if s.session == nil && s.trouble != nil {
		err = s.target.explain(s.trouble)
	}
	s.mu.Unlock()
	if err != nil {
		s.Close(false)
		return nil, err
	}
	return s, nil
}

func newStore(config Config, key store.Key, host Host) (*Store, error) {
	t, err := config.parse()
	if err != nil {
		return nil, err
	}
	return &Store{
		View: shared.NewView(host.Wake), target: t, key: key, host: host,
		stop: func() {}, flush: make(chan struct{}, 1), changed: make(chan struct{}), health: shared.ErrSyncing, heard: time.Now(),
		announced: map[string][]byte{}, unsent: map[string]bool{}, wantProgress: map[loop.Address]bool{},
	}, nil
}

// Start connects in the background, and keeps doing so until Close.
func (s *Store) Start(ctx context.Context) {
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.lose(nil)
	s.running.Go(func() {
		for delay := minRetry; ; delay = min(2*delay, maxRetry) {
			began := time.Now()
			err := s.connect(ctx)
			if ctx.Err() != nil {
				return
			}
			if s.lose(err) && time.Since(began) > maxRetry {
				delay = minRetry
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(delay/2 + rand.N(delay/2)):
			}
		}
	})
}

// Close disconnects. With leave, the host stops being live at once. Without, as
// when its tasks run on, others wait for it until its lease ends.
func (s *Store) Close(leave bool) {
	if !leave {
		ctx, cancel := context.WithTimeout(context.Background(), leaveTime)
		defer cancel()
		// They wait only for a host whose reports have reached them.
		_ = s.await(ctx, func() bool { return s.session == nil || len(s.unsent) == 0 && !s.sending })
	}
	s.stop()
	s.running.Wait()
	s.mu.Lock()
	if s.alarm != nil {
		s.alarm.Stop()
	}
	s.session, s.alarm = nil, nil
	s.setHealth(errors.New("the connection to etcd is closed"))
	s.mu.Unlock()
	if !leave || s.lease == clientv3.NoLease {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), leaveTime)
	defer cancel()
	if c, err := s.target.dial(ctx, s.key); err == nil {
		defer c.close()
		_, _ = c.client.Revoke(ctx, s.lease) // otherwise it ends by itself
	}
}

// Health implements [shared.Store].
func (s *Store) Health() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch lapsed := s.lapsed(); {
	case s.health == nil && lapsed:
		// The process was paused, and what it has in view may be of any age.
		return shared.ErrSyncing
	case s.health != nil && !lapsed && !errors.Is(s.health, shared.ErrSyncing):
		return recent{s.health}
	}
	return s.health
}

// recent marks an error as [shared.ErrInterrupted], and reads the same.
type recent struct{ error }

func (r recent) Unwrap() []error { return []error{r.error, shared.ErrInterrupted} }

// lapsed reports whether the lease may have ended. The monotonic clock misses a
// machine's sleep, and the wall clock can be set back, so either one counts.
func (s *Store) lapsed() bool {
	now := time.Now()
	return max(now.Sub(s.heard), now.Round(0).Sub(s.heard)) > s.target.Lease
}

// decisive reports whether an error is more than an election could explain.
func decisive(err error) bool {
	return err != nil && (unreachable(err) || errors.Is(err, ErrNoStore) || errors.Is(target{}.explain(err), fault.ErrDenied))
}

// lose notes that there is no session, and reports whether there had been one.
func (s *Store) lose(cause error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	had := s.session != nil
	s.session, s.trouble = nil, cause
	if had {
		// Only an attempt to connect says what is wrong.
		s.trouble = nil
	}
	s.broadcast()
	if decisive(s.trouble) {
		s.cutOff()
	} else if s.alarm == nil {
		var alarm *time.Timer
		alarm = time.AfterFunc(patience, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.alarm == alarm {
				s.alarm = nil
				s.cutOff()
			}
		})
		s.alarm = alarm
	}
	return had
}

// cutOff publishes the trouble. One outage keeps its first words, as those of
// later attempts differ in ports and members and would each be an event.
func (s *Store) cutOff() {
	err := s.target.explain(errSilent)
	if s.trouble != nil {
		err = s.target.explain(s.trouble)
	}
	denied := errors.Is(err, fault.ErrDenied)
	if s.health != nil && !errors.Is(s.health, shared.ErrSyncing) && denied == errors.Is(s.health, fault.ErrDenied) {
		return
	}
	if !denied {
		err = fmt.Errorf("this host is cut off from %w", err)
	}
	s.setHealth(err)
}

func (s *Store) setHealth(err error) {
	s.health = err
	s.broadcast()
	s.WakeAll()
}

func (s *Store) broadcast() {
	close(s.changed)
	s.changed = make(chan struct{})
}

// await returns once done, which runs under the lock, is true.
func (s *Store) await(ctx context.Context, done func() bool) error {
	for {
		s.mu.Lock()
		ok, changed := done(), s.changed
		s.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return s.target.explain(errSilent)
			}
			return ctx.Err()
		}
	}
}

// current returns a session other than last, and waits out an election for it.
func (s *Store) current(ctx context.Context, last *session) (found *session, err error) {
	var health error
	err = s.await(ctx, func() bool {
		if found, health = s.session, s.health; errors.Is(health, shared.ErrSyncing) {
			health = nil
		}
		return health != nil || (found != nil && found != last)
	})
	if err == nil {
		err = health
	}
	return found, err
}
