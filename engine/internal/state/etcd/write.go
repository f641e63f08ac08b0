package etcd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
)

// maxTries bounds the connections on which one write is tried.
const maxTries = 3

// Swap implements [shared.Store]. A write whose answer is lost is tried again,
// which is safe as at most one try can find the key at its revision.
func (s *Store) Swap(ctx context.Context, w shared.Write) error {
	if err := w.Check(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, maxTries*requestTime)
	defer cancel()
	var n *session
	var sent [][]byte
	var err error
	for range maxTries {
		if n, err = s.current(ctx, n); err != nil {
			return err
		}
		lease := clientv3.NoLease
		if w.Ephemeral {
			if lease = n.lease; lease == clientv3.NoLease {
				return fmt.Errorf("only a running engine can hold %s", w.Key)
			}
		}
		op := n.op(w.Key, w.Value, lease)
		err = s.try(ctx, n, w, op, sent)
		if err == nil || errors.Is(err, shared.ErrConflict) {
			return err
		}
		explained := s.target.explain(fmt.Errorf("writing %s: %w", w.Key, err))
		if ctx.Err() != nil || errors.Is(explained, fault.ErrDenied) || errors.Is(err, rpctypes.ErrNoSpace) || errors.Is(err, rpctypes.ErrRequestTooLarge) {
			return explained
		}
		n.end(err)
		sent, err = append(sent, op.ValueBytes()), explained
	}
	return err
}

// try makes one attempt. Sent is the values of earlier ones that may have landed:
// each has a nonce of its own, so it cannot be taken for another host's.
func (s *Store) try(ctx context.Context, n *session, w shared.Write, op clientv3.Op, sent [][]byte) error {
	unchanged := clientv3.Compare(clientv3.ModRevision(n.path(w.Key)), "=", w.Revision)
	outer, err := n.client.Txn(ctx).If(n.guards...).Then(
		clientv3.OpTxn([]clientv3.Cmp{unchanged}, []clientv3.Op{op}, []clientv3.Op{clientv3.OpGet(n.path(w.Key))}),
	).Commit()
	if err != nil {
		return err
	}
	if !outer.Succeeded {
		return errReplaced
	}

	answer := outer.Responses[0].GetResponseTxn()
	stands, won := outer.Header.Revision, answer.Succeeded
	absent := w.Value == nil
	if !won {
		var value []byte
		found := answer.Responses[0].GetResponseRange().GetKvs()
		if absent = len(found) == 0; !absent {
			value, stands = found[0].Value, found[0].ModRevision
		}
		won = slices.ContainsFunc(sent, func(v []byte) bool { return bytes.Equal(v, value) })
	}
	err = s.await(ctx, func() bool {
		if s.session != n {
			// A later session has listed the keys since.
			return s.session != nil || s.health != nil
		}
		return s.revision >= stands || (absent && s.Get(w.Key).Revision == 0)
	})
	switch {
	case won:
		return nil
	case err != nil:
		return err
	}
	return shared.ErrConflict
}

// Announce implements [shared.Store]. The view has the value at once, so a host
// that is cut off still sees its own services.
func (s *Store) Announce(key string, value []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old, known := s.announced[key]; known && bytes.Equal(old, value) {
		return
	}
	e := shared.Entry{Key: key, Value: value}
	if value != nil {
		// Negative, so that it is never one of etcd's.
		s.serial--
		e.Revision = s.serial
	}
	if e.Err = (shared.Write{Key: key, Value: value}).Check(); e.Err != nil {
		e.Value = nil
	}
	s.announced[key] = e.Value
	s.Set(e)
	s.markUnsent(key)
}

func (s *Store) markUnsent(key string) {
	s.unsent[key] = true
	select {
	case s.flush <- struct{}{}:
	default:
	}
}

func (s *Store) keepSending(ctx context.Context, n *session) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-s.flush:
		}
		if err := s.send(ctx, n); err != nil {
			return err
		}
	}
}

// send writes the announcements that etcd may lack, in as few calls as fit.
func (s *Store) send(ctx context.Context, n *session) (err error) {
	s.mu.Lock()
	keys := slices.Sorted(maps.Keys(s.unsent))
	ops := make([]clientv3.Op, len(keys))
	for i, key := range keys {
		ops[i] = n.op(key, s.announced[key], n.lease)
	}
	clear(s.unsent)
	s.sending = true
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.sending = false
		s.broadcast()
	}()

	for _, batch := range batches(ops) {
		var answer *clientv3.TxnResponse
		if answer, err = n.client.Txn(ctx).If(n.guards...).Then(batch...).Commit(); err == nil && !answer.Succeeded {
			err = errReplaced
		}
		if err != nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			for _, key := range keys {
				s.markUnsent(key)
			}
			return fmt.Errorf("writing under %s: %w", n.root, err)
		}
	}
	return nil
}
