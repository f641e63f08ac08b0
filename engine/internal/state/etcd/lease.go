package etcd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// beatsPerLease is how often in a lease's time it is renewed.
const beatsPerLease = 5

var errLeaseEnded = errors.New("this host's lease has ended")

func (s *Store) claimPath() string { return s.target.root + claimFolder + s.host.Node }

// join makes this host live under its name, and returns what keeps it so.
func (s *Store) join(ctx context.Context, n *session) (renew func() error, err error) {
	// A stream for each renewal, as the client has it, would cost a login each time.
	var stream etcdserverpb.Lease_LeaseKeepAliveClient
	keepAlive := func(id clientv3.LeaseID) error {
		return n.within(patience, func() (err error) {
			if stream == nil {
				if stream, err = etcdserverpb.NewLeaseClient(n.client.ActiveConnection()).LeaseKeepAlive(clientv3.WithRequireLeader(ctx)); err != nil {
					return err
				}
			}
			_ = stream.Send(&etcdserverpb.LeaseKeepAliveRequest{ID: int64(id)}) // an error is told by Recv
			answer, err := stream.Recv()
			if err == nil && answer.TTL <= 0 {
				return errLeaseEnded
			}
			return err
		})
	}

	answer, err := n.client.Get(ctx, s.claimPath())
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", s.claimPath(), err)
	}
	var holder clientv3.LeaseID
	var revision int64
	if len(answer.Kvs) > 0 {
		holder, revision = clientv3.LeaseID(answer.Kvs[0].Lease), answer.Kvs[0].ModRevision
		host, _ := n.sealer.Open(claimFolder+s.host.Node, answer.Kvs[0].Value) // one that cannot be read is not ours
		// A name is taken over once, from this data directory's last engine. To lose
		// it after that is to have met a copy of the directory.
		if holder != s.lease && (s.named || string(host) != s.membership.Host) {
			return nil, refusal("another live host is named %q; give each its own --node, or wait for the lease of one that has died to end", s.host.Node)
		}
		// What the last engine announced stands for one more lease, which is time for
		// this one to say again all that still holds.
		if err := keepAlive(holder); err != nil {
			return nil, err
		}
	}
	if holder == clientv3.NoLease || holder != s.lease {
		if err := s.claim(ctx, n, revision); err != nil {
			return nil, err
		}
	}
	s.named, n.lease = true, s.lease
	n.guards = append(n.guards, clientv3.Compare(clientv3.LeaseValue(s.claimPath()), "=", n.lease))
	return func() error { return keepAlive(n.lease) }, nil
}

// claim takes a new lease, and with it the name if that is still at a revision.
func (s *Store) claim(ctx context.Context, n *session, revision int64) error {
	lease, err := n.client.Grant(ctx, int64(n.Lease/time.Second))
	if err != nil {
		return fmt.Errorf("taking a lease: %w", err)
	}
	s.lease = lease.ID
	s.mu.Lock()
	for key := range s.announced {
		s.markUnsent(key)
	}
	s.mu.Unlock()

	host := n.sealer.Seal(claimFolder+s.host.Node, []byte(s.membership.Host))
	answer, err := n.client.Txn(ctx).
		If(n.sameStore(), clientv3.Compare(clientv3.ModRevision(s.claimPath()), "=", revision)).
		Then(clientv3.OpPut(s.claimPath(), string(host), clientv3.WithLease(lease.ID))).Commit()
	if err != nil {
		return fmt.Errorf("writing %s: %w", s.claimPath(), err)
	}
	if !answer.Succeeded {
		return errReplaced
	}
	return nil
}

// beat renews the lease and checks that the watch still answers, so that a host
// is live only while it would hear of a new key.
func (s *Store) beat(ctx context.Context, n *session, watch etcdserverpb.Watch_WatchClient, renew func() error) error {
	ticker := time.NewTicker(n.Lease / beatsPerLease)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		began := time.Now()
		err := n.within(patience, func() error { return s.probe(ctx, n, watch) })
		if err == nil && renew != nil {
			err = renew()
		}
		s.mu.Lock()
		if err == nil && s.lapsed() {
			err = errLeaseEnded
		} else if err == nil {
			s.heard = began
		}
		s.mu.Unlock()
		if err != nil {
			return err
		}
	}
}

// probe has the watch's stream say something. etcd's gRPC proxy ignores a request for
// progress, so there each beat in turn opens or closes a watch that hears nothing.
// That is the second choice, since opening one needs a login that has not expired.
func (s *Store) probe(ctx context.Context, n *session, stream etcdserverpb.Watch_WatchClient) error {
	select {
	case <-n.answered:
	default:
	}
	request, ignored := &etcdserverpb.WatchRequest{}, time.After(patience/3)
	if n.progressIgnored {
		ignored = nil
		select {
		case id := <-n.probes:
			request.RequestUnion = &etcdserverpb.WatchRequest_CancelRequest{CancelRequest: &etcdserverpb.WatchCancelRequest{WatchId: id}}
		default:
			request.RequestUnion = &etcdserverpb.WatchRequest_CreateRequest{CreateRequest: &etcdserverpb.WatchCreateRequest{Key: []byte(s.claimPath() + "/probe")}}
		}
	} else {
		request.RequestUnion = &etcdserverpb.WatchRequest_ProgressRequest{ProgressRequest: &etcdserverpb.WatchProgressRequest{}}
	}
	if err := stream.Send(request); err != nil {
		return err
	}
	select {
	case <-n.answered:
		return nil
	case <-ignored:
		n.progressIgnored = true
		return s.probe(ctx, n, stream)
	case <-ctx.Done():
		return ctx.Err()
	}
}
