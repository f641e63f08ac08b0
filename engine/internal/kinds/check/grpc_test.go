package check

import (
	"encoding/pem"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/reconcile/reconcile/jobspec"
)

func listenGRPC(t *testing.T) (net.Listener, Target) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l, Target{Check: jobspec.Check{Type: jobspec.CheckGRPC, Timeout: time.Minute}, Host: "127.0.0.1", PortNumber: l.Addr().(*net.TCPAddr).Port}
}

func serveGRPC(t *testing.T, h *health.Server, options ...grpc.ServerOption) Target {
	l, target := listenGRPC(t)
	server := grpc.NewServer(options...)
	if h != nil {
		healthpb.RegisterHealthServer(server, h)
	}
	go func() { _ = server.Serve(l) }()
	t.Cleanup(server.Stop)
	return target
}

func TestGRPCCheckPassesOnlyOnServing(t *testing.T) {
	h := health.NewServer()
	h.SetServingStatus("up", healthpb.HealthCheckResponse_SERVING)
	h.SetServingStatus("down", healthpb.HealthCheckResponse_NOT_SERVING)
	check := serveGRPC(t, h)
	for _, check.GRPCService = range []string{"", "up"} {
		must.Eq(t, Outcome{}, check.probe(t.Context(), "", nil, ""))
	}
	for service, want := range map[string]string{"down": "status NOT_SERVING", "other": "does not know the service"} {
		check.GRPCService = service
		must.StrContains(t, check.probe(t.Context(), "", nil, "").Failure, want)
	}
	must.StrContains(t, serveGRPC(t, nil).probe(t.Context(), "", nil, "").Failure, "does not serve grpc.health.v1.Health")

	silent, check := listenGRPC(t)
	check.Timeout = 20 * time.Millisecond
	must.StrContains(t, check.probe(t.Context(), "", nil, "").Failure, "no answer in time")
	must.NoError(t, silent.Close())
	check.Timeout = time.Minute
	must.Eq(t, "gRPC health of "+check.address()+": connection refused", check.probe(t.Context(), "", nil, "").Failure)
}

// It asks connect for the failures of TLS, as the test of HTTPS does.
func TestGRPCCheckVerifiesUnlessToldNotTo(t *testing.T) {
	issuer := httptest.NewTLSServer(http.NotFoundHandler())
	issuer.Close()
	roots := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw}))
	check := serveGRPC(t, health.NewServer(), grpc.Creds(credentials.NewServerTLSFromCert(&issuer.TLS.Certificates[0])))
	must.StrContains(t, check.probe(t.Context(), "", nil, "").Failure, "set grpc_use_tls")
	check.GRPCUseTLS = true
	must.StrContains(t, check.connect(t.Context(), "").Failure, "unknown authority")
	must.Eq(t, "", check.probe(t.Context(), "", nil, roots).Failure)
	check.TLSServerName = "other.test"
	must.StrContains(t, check.connect(t.Context(), roots).Failure, "not other.test")
	check.TLSSkipVerify = true
	must.Eq(t, "", check.probe(t.Context(), "", nil, "").Failure)
}
