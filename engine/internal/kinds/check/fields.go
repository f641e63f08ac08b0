package check

import (
	"fmt"

	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/jobspec"
)

// Describe writes down the settings of a task's checks, which a plan shows as the task's.
func Describe(s fields.Sheet, t *jobspec.Task) {
	for i, service := range t.Services {
		for j, c := range service.Checks {
			describe(s, fmt.Sprintf("service[%d].check[%d].", i, j), c)
		}
	}
}

func describe(s fields.Sheet, at string, c jobspec.Check) {
	s.Plain(at+"type", string(c.Type))
	s.Text(at+"port", c.Port)
	s.Duration(at+"interval", c.Interval)
	s.Duration(at+"timeout", c.Timeout)
	s.Number(at+"success_before_passing", c.SuccessBeforePassing)
	s.Number(at+"failures_before_critical", c.FailuresBeforeCritical)
	s.Number(at+"check_restart.limit", c.RestartLimit)
	s.Flag(at+"check_restart.ignore_warnings", c.IgnoreWarnings)
	s.Duration(at+"check_restart.grace", c.RestartGrace)
	s.Plain(at+"protocol", c.Protocol)
	s.Plain(at+"method", c.Method)
	s.Text(at+"tls_server_name", c.TLSServerName)
	s.Flag(at+"tls_skip_verify", c.TLSSkipVerify)
	s.Text(at+"grpc_service", c.GRPCService)
	s.Flag(at+"grpc_use_tls", c.GRPCUseTLS)
	s.Number(at+"failures_before_warning", c.FailuresBeforeWarning)
	s.Plain(at+"initial_status", c.InitialStatus)
	s.Text(at+"notes", c.Notes)
	s.Command(at, jobspec.Command{Command: c.Command, Args: c.Args})
	if c.Path != "" {
		s.Opaque(at+"path", c.Path, "")
	}
	if c.Body != "" {
		s.Hide(at+"body", c.Body)
	}
	for name, values := range c.Header {
		s.Hide(at+"header."+name, fmt.Sprintf("%q", values))
	}
}
