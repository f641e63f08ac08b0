package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// requestTime bounds each call to etcd.
const requestTime = 5 * time.Second

// conn is one client. After any trouble it is thrown away, since a new one has
// a new login, the TLS files as they now are, and no member that hangs.
type conn struct {
	target
	client *clientv3.Client
	key    store.Key

	// These are set by readMeta.
	meta         meta
	metaRevision int64
	sealer       *store.Sealer
}

// dial contacts etcd only if there is a user to log in.
func (t target) dial(ctx context.Context, key store.Key) (*conn, error) {
	tlsConfig, err := t.tlsConfig()
	if err != nil {
		return nil, err
	}
	client, err := clientv3.New(clientv3.Config{
		Context: ctx, Endpoints: t.endpoints, TLS: tlsConfig, Username: t.User, Password: t.Password,
		DialTimeout: requestTime, MaxUnaryRetries: 3, Logger: zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(bounded), grpc.WithNoProxy()},
	})
	if err != nil {
		return nil, fmt.Errorf("logging in: %w", err)
	}
	return &conn{target: t, client: client, key: key}, nil
}

func (c *conn) close() { _ = c.client.Close() } // it reports only that it was closed

// bounded has a call fail with the cause when no member can be reached or none
// leads. By default the client waits, and then reports only a deadline.
func bounded(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), requestTime)
	defer cancel()
	err := invoke(ctx, method, request, reply, cc, append(slices.Clip(options), grpc.WaitForReady(false))...)
	if status.Code(err) == codes.DeadlineExceeded {
		// The client would try a deadline again, even for a write.
		return errSilent
	}
	return err
}

var errSilent = errors.New("no answer in time")

// refusal is a [fault.ErrDenied] that keeps its cause.
func refusal(format string, args ...any) error {
	return fmt.Errorf("%w: %w", fault.ErrDenied, fmt.Errorf(format, args...))
}

// explain says which store failed, and tells a refusal from an outage.
func (t target) explain(err error) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
	}
	// A cancelled watch and a failed handshake come as text alone.
	switch {
	case errors.Is(err, fault.ErrDenied):
	case has(rpctypes.ErrPermissionDenied.Error(), rpctypes.ErrAuthFailed.Error(), rpctypes.ErrUserEmpty.Error()):
		err = refusal("%s: %w; it needs a role with readwrite on the prefix %s", t.who(), err, t.root)
	case has("remote error: tls:", "x509:", "does not look like a TLS handshake"):
		err = refusal("TLS failed, so check ETCDCTL_CACERT, ETCDCTL_CERT and ETCDCTL_KEY: %s", innermost(text))
	case unreachable(err):
		err = fmt.Errorf("no member can be reached: %s", innermost(text))
	}
	return fmt.Errorf("%s: %w", t.URL, err)
}

func (t target) who() string {
	switch {
	case t.User != "":
		return fmt.Sprintf("as user %q", t.User)
	case t.CertFile != "":
		return "as the user in " + t.CertFile
	}
	return "with no ETCDCTL_USER"
}

// unreachable reports whether no member took the call, as against one that
// answered that it has no leader.
func unreachable(err error) bool {
	return status.Code(err) == codes.Unavailable && !strings.Contains(err.Error(), "etcdserver:")
}

// innermost strips gRPC's wrappings from a message.
func innermost(text string) string {
	const mark = "desc = "
	if i := strings.LastIndex(text, mark); i >= 0 {
		text = text[i+len(mark):]
	}
	return strings.TrimPrefix(strings.Trim(text, `"`), "transport: ")
}
