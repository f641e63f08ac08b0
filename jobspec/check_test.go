package jobspec

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestChecksAreChecked(t *testing.T) {
	runChecks(t, []check{
		{"check port", inCheck(`type = "tcp"`, `port = "db" # here`), `error: no port "db"`},
		{"check without port", inTask(block("service", `check { type = "tcp" } # here`)), "refusal: Check has no port"},
		{"script check", inTask(block("service", `check { type = "script" } # here`)), `error: A script check needs "command"`},
		{"check protocol", inCheck(`type = "http"`, `protocol = "htps" # here`), "error: not one of http, https"},
	})
}

func TestGRPCCheck(t *testing.T) {
	c := mustLoadTask(t, inCheck(`type = "grpc"`, `grpc_service = "a.B"`, `grpc_use_tls = true`, `tls_server_name = "b"`)).Services[0].Checks[0]
	must.Eq(t, []string{"grpc", "80", "a.B", "b"}, []string{string(c.Type), c.Port, c.GRPCService, c.TLSServerName})
	must.True(t, c.UsesTLS())
}
