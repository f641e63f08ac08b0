package jobspec

import (
	"cmp"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
)

// CheckType is how a check probes.
type CheckType string

// The check types.
const (
	CheckHTTP   CheckType = "http"
	CheckTCP    CheckType = "tcp"
	CheckScript CheckType = "script"
	CheckGRPC   CheckType = "grpc"
)

// Check is a check block, with the port and check_restart of its service applied.
type Check struct {
	Name     string // never empty, and unique within the service
	Type     CheckType
	Port     string
	Interval time.Duration
	Timeout  time.Duration

	SuccessBeforePassing   int
	FailuresBeforeCritical int

	Protocol      string // http or https
	Method        string
	Path          string
	Body          string
	Header        map[string][]string
	TLSServerName string
	TLSSkipVerify bool

	GRPCService string
	GRPCUseTLS  bool

	Command string
	Args    []string

	RestartLimit   int // failures in a row that restart the task; 0 for never
	RestartGrace   time.Duration
	IgnoreWarnings bool // a warning does not count towards RestartLimit

	// Only Consul acts on these.
	FailuresBeforeWarning int
	InitialStatus, Notes  string

	Range hcl.Range
}

// UsesTLS reports whether the check connects with TLS.
func (c Check) UsesTLS() bool { return c.Protocol == "https" || c.GRPCUseTLS }

var checkSchema = &blockSchema{
	args: "+type:http|tcp|script|grpc name port task:fixed interval:duration timeout:duration success_before_passing:number failures_before_critical:number " +
		"protocol:fixed method path body tls_server_name tls_skip_verify:bool grpc_service grpc_use_tls:bool command args:texts " +
		"failures_before_warning:number initial_status:passing|warning|critical notes ~address_mode ~advertise ~expose:bool ~on_update",
	public: "name",
	blocks: []nested{{"check_restart", checkRestartSchema}, {"header*", listsSchema}},
}

var checkRestartSchema = &blockSchema{args: "limit:number grace:duration ignore_warnings:bool"}

var ruleCheckHasNoPort = NewRule("check-has-no-port", "Check has no port")

func (d *decoder) check(g *groupSource, task string, service, n *node, servicePort string) Check {
	c := Check{
		Type:                   CheckType(n.word("type", string(CheckTCP))),
		Port:                   cmp.Or(d.port(g, task, service, n), servicePort),
		Interval:               d.atLeast(n, "interval", 10*time.Second, time.Millisecond),
		Timeout:                d.atLeast(n, "timeout", 2*time.Second, time.Millisecond),
		SuccessBeforePassing:   d.between(n, "success_before_passing", 0, 0, unbounded),
		FailuresBeforeCritical: d.between(n, "failures_before_critical", 0, 0, unbounded),
		FailuresBeforeWarning:  d.between(n, "failures_before_warning", 0, 0, unbounded),
		InitialStatus:          n.word("initial_status", ""),
		Notes:                  d.text(n, "notes", forInputs),
		RestartGrace:           time.Second,
		Range:                  n.rng,
	}
	c.Name = cmp.Or(d.text(n, "name", forInputs), string(c.Type))
	for _, b := range []*node{service.block("check_restart"), n.block("check_restart")} {
		c.RestartLimit = d.between(b, "limit", c.RestartLimit, 0, unbounded)
		c.RestartGrace = b.duration("grace", c.RestartGrace)
		c.IgnoreWarnings = b.flag("ignore_warnings", c.IgnoreWarnings)
	}
	if !n.attr("type").usable() {
		return c
	}
	d.checkApplies(n, c.Type)
	switch c.Type {
	case CheckHTTP:
		d.httpCheck(n, &c)
	case CheckScript:
		c.Command, c.Args = d.text(n, "command", forInputs), d.texts(n, "args", forInputs)
		if !n.has("command") {
			d.errorf(n.rng, ruleMissingArgument, "A script check needs \"command\".")
		}
	case CheckGRPC:
		c.GRPCService, c.GRPCUseTLS = d.text(n, "grpc_service", forInputs), n.flag("grpc_use_tls", false)
		c.TLSServerName, c.TLSSkipVerify = d.text(n, "tls_server_name", forInputs), n.flag("tls_skip_verify", false)
	}
	if c.Type != CheckScript && !n.has("port") && !service.has("port") {
		// Nomad lets this through for a group's service, and the check then never passes.
		d.refusef(n.rng, ruleCheckHasNoPort, "A check of type %s needs a port, of its own or of its service.", c.Type)
	}
	return c
}

// checkApplies warns of the settings that are for another type of check.
func (d *decoder) checkApplies(n *node, typ CheckType) {
	only := func(applies bool, what string, names ...string) {
		for _, name := range names {
			if a := n.attr(name); !applies && a.usable() && !isZero(a.value) {
				d.warnf(a.nameRange, ruleSettingHasNoEffect, "%s is used only by %s.", name, what)
			} else if b := n.block(name); !applies && b != nil {
				d.warnf(b.rng, ruleSettingHasNoEffect, "%s is used only by %s.", name, what)
			}
		}
	}
	usesTLS := typ == CheckHTTP && !strings.EqualFold(n.word("protocol", "http"), "http") || typ == CheckGRPC && n.flag("grpc_use_tls", false)
	only(typ == CheckHTTP, "an http check", "method", "path", "body", "header")
	only(typ == CheckHTTP || strings.EqualFold(n.word("protocol", ""), string(typ)), "an http check", "protocol")
	only(usesTLS, `a check with protocol = "https" or grpc_use_tls`, "tls_server_name", "tls_skip_verify")
	only(typ == CheckGRPC, "a grpc check", "grpc_service", "grpc_use_tls")
	only(typ == CheckScript, "a script check", "command", "args")
	only(typ != CheckScript, "http, tcp and grpc checks", "port")
}

func (d *decoder) httpCheck(n *node, c *Check) {
	if protocol, err := choose(n.word("protocol", "http"), []string{"http", "https"}); err != nil {
		d.errorf(n.at("protocol"), ruleInvalidValue, "protocol: %s", clause(err))
	} else {
		c.Protocol = protocol.AsString()
	}
	c.Method = strings.ToUpper(cmp.Or(d.text(n, "method", forInputs), "GET"))
	if c.Path = d.text(n, "path", forInputs); !strings.HasPrefix(c.Path, "/") {
		c.Path = "/" + c.Path
	}
	c.Body = d.text(n, "body", forInputs)
	c.TLSServerName = d.text(n, "tls_server_name", forInputs)
	c.TLSSkipVerify = n.flag("tls_skip_verify", false)
	for b := range n.all("header") {
		if c.Header == nil {
			c.Header = map[string][]string{}
		}
		for _, a := range b.attrs {
			if v, ok := d.value(a, forInputs); ok {
				c.Header[a.name] = append(c.Header[a.name], stringsOf(v)...)
			}
		}
	}
}
