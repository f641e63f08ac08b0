package etcd

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

var errReplaced = errors.New("the store or this host's place in it has changed")

// ErrFilling says that the first import into a store is not whole.
var ErrFilling = errors.New("a `reconcile store migrate` or `restore` is under way, or was interrupted and must be run again")

// session is a connection on which the view is current.
type session struct {
	*conn
	lease clientv3.LeaseID

	// listed is the revision of the list that the view began from.
	listed int64

	// guards hold while the store is the same one and this host is live in it.
	guards []clientv3.Cmp

	// end gives the session up for another.
	end context.CancelCauseFunc

	// answered gets a token for each message of the watch.
	answered chan struct{}

	// watches has the IDs of the watches that matter, and probes those of others
	// that are open. progressIgnored belongs to the heartbeat.
	watches         []int64
	probes          chan int64
	progressIgnored bool
}

// connect makes one session and keeps it for as long as it lasts.
func (s *Store) connect(ctx context.Context) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	c, err := s.target.dial(ctx, s.key)
	if err != nil {
		return err
	}
	defer c.close()
	if err := s.admit(ctx, c); err != nil {
		return err
	}
	n := &session{conn: c, guards: []clientv3.Cmp{c.sameStore()}, end: end, answered: make(chan struct{}, 1), probes: make(chan int64, beatsPerLease)}
	began := time.Now()
	var renew func() error
	if s.host.Local != nil {
		if renew, err = s.join(ctx, n); err != nil {
			return err
		}
		// Reports go first. Then a rotation either began before the list, which has
		// its key, or after this host was known, and waits for it.
		if err := s.send(ctx, n); err != nil {
			return err
		}
	}
	entries, revision, err := c.list(ctx)
	if err != nil {
		return err
	}
	n.listed = revision
	watch, err := s.watch(ctx, n)
	if err != nil {
		return err
	}
	if err := s.replace(c, entries, revision); err != nil {
		return err
	}

	s.mu.Lock()
	if s.alarm != nil {
		s.alarm.Stop()
	}
	s.session, s.trouble, s.alarm, s.heard = n, nil, nil, began
	s.setHealth(nil)
	s.mu.Unlock()

	var group sync.WaitGroup
	group.Go(func() { end(s.follow(n, watch)) })
	group.Go(func() { end(s.beat(ctx, n, watch, renew)) })
	group.Go(func() { end(s.keepSending(ctx, n)) })
	group.Go(func() { end(s.followProgress(ctx, n)) })
	group.Wait()
	return context.Cause(ctx)
}

// admit checks that this host may follow the store, and starts one if there is none.
func (s *Store) admit(ctx context.Context, c *conn) error {
	err := c.readMeta(ctx)
	if errors.Is(err, ErrNoStore) && !s.existing {
		if err = s.membership.accepts(nil, s.List("")); err == nil {
			err = c.create(ctx, false)
		}
	}
	if err != nil {
		return err
	}
	if c.meta.Filling {
		return ErrFilling
	}
	if err := s.membership.accepts(c.meta.Origins, s.List("")); err != nil {
		return err
	}
	if s.host.Local == nil || s.membership.Host != "" {
		return nil
	}
	m := s.membership
	m.Host = rand.Text()
	return s.remember(m)
}

func (s *Store) remember(m membership, with ...store.Write) error {
	if m != s.membership {
		with = append(with, store.Write{Key: membershipKey, Record: m})
	}
	if len(with) == 0 || s.host.Local == nil {
		return nil
	}
	if err := s.host.Local.Apply(with...); err != nil {
		return fmt.Errorf("keeping the local copy: %w", err)
	}
	s.membership = m
	return nil
}

// within ends the session if a call on one of its streams takes too long.
func (n *session) within(d time.Duration, call func() error) error {
	timer := time.AfterFunc(d, func() { n.end(errSilent) })
	err := call()
	if !timer.Stop() {
		return errSilent
	}
	return err
}

// watch follows the shared keys and this host's claim. It uses the stream itself,
// because the client's watcher hides a lost connection and a member that hangs.
//
// It starts at the revision that was listed and not the next, as etcd answers no
// request for progress on a watch whose start it has yet to reach.
func (s *Store) watch(ctx context.Context, n *session) (stream etcdserverpb.Watch_WatchClient, err error) {
	from, to := n.path(""), clientv3.GetPrefixRangeEnd(n.path(""))
	requests := []*etcdserverpb.WatchCreateRequest{{Key: []byte(from), RangeEnd: []byte(to), StartRevision: n.listed}}
	if n.lease != clientv3.NoLease {
		requests = slices.Insert(requests, 0, &etcdserverpb.WatchCreateRequest{Key: []byte(s.claimPath()), StartRevision: n.listed})
	}
	err = n.within(requestTime, func() error {
		if stream, err = etcdserverpb.NewWatchClient(n.client.ActiveConnection()).Watch(clientv3.WithRequireLeader(ctx)); err != nil {
			return err
		}
		for _, r := range requests {
			// An error in sending is told by Recv.
			_ = stream.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{CreateRequest: r}})
			for created := false; !created; {
				answer, err := n.receive(stream)
				if err != nil {
					return err
				}
				if len(answer.Events) > 0 {
					return errReplaced
				}
				if created = answer.Created; created {
					n.watches = append(n.watches, answer.WatchId)
				}
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("watching %s: %w", n.root, err)
	}
	return stream, nil
}

// receive leaves out the events that the list already had.
func (n *session) receive(stream etcdserverpb.Watch_WatchClient) (*etcdserverpb.WatchResponse, error) {
	answer, err := stream.Recv()
	switch {
	case err != nil:
		return nil, err
	case answer.CompactRevision != 0:
		return nil, errors.New("its history was compacted")
	case answer.Canceled && (answer.Created || answer.WatchId < 0 || slices.Contains(n.watches, answer.WatchId)):
		return nil, errors.New(innermost(answer.CancelReason))
	}
	answer.Events = slices.DeleteFunc(answer.Events, func(e *mvccpb.Event) bool { return e.Kv.ModRevision <= n.listed })
	return answer, nil
}

func (s *Store) follow(n *session, stream etcdserverpb.Watch_WatchClient) error {
	for {
		answer, err := n.receive(stream)
		if err != nil {
			return err
		}
		if answer.Created {
			select {
			case n.probes <- answer.WatchId:
			default: // it ends with the session
			}
		}
		select {
		case n.answered <- struct{}{}:
		default:
		}
		var changes []shared.Entry
		var revision int64
		for _, event := range answer.Events {
			key, ok := strings.CutPrefix(string(event.Kv.Key), n.path(""))
			if !ok || key == metaKey {
				return errReplaced
			}
			changes, revision = append(changes, n.entryAfter(event)), event.Kv.ModRevision
		}
		if len(changes) == 0 {
			continue
		}
		if err := s.apply(s.membership, changes, revision); err != nil {
			return err
		}
	}
}

// replace makes a list the view. What has not changed wakes nobody.
func (s *Store) replace(c *conn, entries []shared.Entry, revision int64) error {
	listed := make(map[string]bool, len(entries))
	var changes []shared.Entry
	for _, e := range entries {
		listed[e.Key] = true
		if old := s.Get(e.Key); old.Revision != e.Revision || !bytes.Equal(old.Value, e.Value) {
			changes = append(changes, e)
		}
	}
	for _, e := range s.List("") {
		if !listed[e.Key] && c.isShared(e.Key) {
			changes = append(changes, shared.Entry{Key: e.Key})
		}
	}
	return s.apply(membership{Host: s.membership.Host, Origin: c.meta.Origins[0], URL: c.URL}, changes, revision)
}

// apply stores changes before it shows them, so that after a crash the local
// copy is never behind what tasks were given.
func (s *Store) apply(m membership, changes []shared.Entry, revision int64) error {
	if err := s.remember(m, copyWrites(changes)...); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range changes {
		if s.announced[e.Key] != nil && e.Revision == 0 {
			s.markUnsent(e.Key)
		}
	}
	s.Set(s.withoutOwn(changes)...)
	s.revision = revision
	s.broadcast()
	return nil
}

// withoutOwn leaves out this host's announcements, of which the view has the newest. The caller holds s.mu.
func (s *Store) withoutOwn(changes []shared.Entry) []shared.Entry {
	return slices.DeleteFunc(changes, func(e shared.Entry) bool {
		_, own := s.announced[e.Key]
		return own
	})
}
