package check

import (
	"context"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
)

// askGRPC returns "" if the standard health service answers SERVING, and otherwise why not.
// What the task itself says in an error is left out, as it may hold a secret.
func (t Target) askGRPC(ctx context.Context, roots string) (failure string) {
	conn, err := t.dialGRPC(ctx, roots)
	if err != nil {
		return cause(ctx, err)
	}
	defer conn.Close()
	client, err := grpc.NewClient("passthrough:///"+t.address(),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return conn, nil }),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithUserAgent(userAgent), grpc.WithDisableRetry(),
		grpc.WithMaxHeaderListSize(maxHeaderBytes), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxHeaderBytes)))
	if err != nil {
		return "its address is not one that gRPC takes"
	}
	defer client.Close()
	answer, err := health.NewHealthClient(client).Check(ctx, &health.HealthCheckRequest{Service: t.GRPCService})
	switch code := status.Code(err); {
	case err == nil && answer.GetStatus() == health.HealthCheckResponse_SERVING:
		return ""
	case err == nil:
		return "status " + answer.GetStatus().String()
	case ctx.Err() != nil:
		return cause(ctx, err)
	case code == codes.Unimplemented:
		return "it does not serve grpc.health.v1.Health"
	case code == codes.NotFound:
		return "it does not know the service in grpc_service"
	case code == codes.Unavailable && !t.GRPCUseTLS:
		return "code Unavailable; if it serves TLS, set grpc_use_tls"
	default:
		return "code " + code.String()
	}
}

// dialGRPC connects apart from the client, which would blur the cause of a failure.
func (t Target) dialGRPC(ctx context.Context, roots string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", t.address())
	if err != nil || !t.GRPCUseTLS {
		return conn, err
	}
	authority := t.address()
	if t.TLSServerName != "" {
		authority = t.TLSServerName
	}
	secure, _, err := credentials.NewTLS(t.tlsConfig(roots)).ClientHandshake(ctx, authority, conn)
	if err != nil {
		_ = conn.Close() // nothing was sent
	}
	return secure, err
}
