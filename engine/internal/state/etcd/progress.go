package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
)

var errUnwanted = errors.New("no node watches the other hosts' progress")

// Watch implements [shared.Store]. It also decides whether this host follows [shared.Progress].
func (s *Store) Watch(address loop.Address, prefixes ...string) {
	s.View.Watch(address, prefixes...)
	wants := slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(p, shared.Progress) })
	s.mu.Lock()
	defer s.mu.Unlock()
	if wants == s.wantProgress[address] {
		return
	}
	if delete(s.wantProgress, address); wants {
		s.wantProgress[address] = true
	}
	s.broadcast()
}

// followProgress keeps the other hosts' progress in view whenever a node watches it.
func (s *Store) followProgress(ctx context.Context, n *session) error {
	for s.await(ctx, func() bool { return len(s.wantProgress) > 0 }) == nil {
		wanted, cancel := context.WithCancelCause(ctx)
		done := make(chan error, 1)
		go func() {
			err := s.watchProgress(wanted, n)
			cancel(err)
			done <- err
		}()
		if s.await(wanted, func() bool { return len(s.wantProgress) == 0 }) == nil {
			cancel(errUnwanted)
		}
		err := <-done

		// What is no longer followed must confirm nothing.
		held := s.List(shared.Progress)
		for i, e := range held {
			held[i] = shared.Entry{Key: e.Key}
		}
		s.showProgress(held)
		if !errors.Is(context.Cause(wanted), errUnwanted) {
			return fmt.Errorf("watching %s: %w", n.path(shared.Progress), err)
		}
	}
	return nil
}

// watchProgress returns only with an error. The session's heartbeat vouches for its connection.
func (s *Store) watchProgress(ctx context.Context, n *session) error {
	folder := n.path(shared.Progress)
	listed, err := n.client.Get(ctx, folder, clientv3.WithPrefix())
	if err != nil {
		return err
	}
	stream, err := etcdserverpb.NewWatchClient(n.client.ActiveConnection()).Watch(clientv3.WithRequireLeader(ctx))
	if err != nil {
		return err
	}
	// An error in sending is told by Recv.
	_ = stream.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{CreateRequest: &etcdserverpb.WatchCreateRequest{
		Key: []byte(folder), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(folder)), StartRevision: listed.Header.Revision + 1,
	}}})
	var changes []shared.Entry
	for _, kv := range listed.Kvs {
		changes = append(changes, n.entry(kv))
	}
	for {
		s.showProgress(changes)
		answer, err := n.receive(stream)
		if err != nil {
			return err
		}
		changes = nil
		for _, event := range answer.Events {
			changes = append(changes, n.entryAfter(event))
		}
		if answer.Canceled {
			return errors.New(innermost(answer.CancelReason))
		}
	}
}

// showProgress puts changes in view, but for those to this host's own keys.
func (s *Store) showProgress(changes []shared.Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.Set(s.withoutOwn(changes)...)
}
