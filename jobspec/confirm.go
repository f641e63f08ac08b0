package jobspec

import (
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
)

// StartTLS is a protocol that begins in the clear. Empty is TLS from the first byte.
type StartTLS string

// The protocols.
const (
	StartTLSPostgres StartTLS = "postgres"
	StartTLSSMTP     StartTLS = "smtp"
	StartTLSIMAP     StartTLS = "imap"
)

// Confirm is a confirm block: a port that must present a certificate.
type Confirm struct {
	Address    string
	ServerName string // empty for one of the certificate's own names
	StartTLS   StartTLS
	Timeout    time.Duration

	// Restart is set by on_failure = "restart".
	Restart      bool
	RestartRange hcl.Range
}

var confirmBlocks = nested{"confirm*", &blockSchema{
	args:   "+address server_name starttls:name timeout:duration on_failure:report|restart",
	public: "address server_name",
}}

var ruleInvalidConfirm = NewRule("invalid-confirm", "Invalid confirm")

func (d *decoder) confirms(n *node) (all []Confirm) {
	for b := range n.all("confirm") {
		c := Confirm{
			Address: d.text(b, "address", forInputs), ServerName: d.text(b, "server_name", forInputs),
			StartTLS: StartTLS(b.word("starttls", "")), Timeout: d.atLeast(b, "timeout", 30*time.Second, 100*time.Millisecond),
			Restart: b.word("on_failure", "report") == "restart", RestartRange: b.at("on_failure"),
		}
		if b.attr("address").usable() && !d.pending(b, "address", c.Address) && !isHostAndPort(c.Address) {
			d.errorf(b.at("address"), ruleInvalidConfirm, "%q is not a host and a port, such as \"127.0.0.1:443\".", c.Address)
		}
		if c.ServerName != "" && !d.pending(b, "server_name", c.ServerName) && (checkDNSName(c.ServerName) != nil || strings.Contains(c.ServerName, "*")) {
			d.errorf(b.at("server_name"), ruleInvalidConfirm, "%q is not a host name such as \"example.com\".", c.ServerName)
		}
		switch c.StartTLS {
		case "", StartTLSPostgres, StartTLSSMTP, StartTLSIMAP:
		default:
			d.errorf(b.at("starttls"), ruleInvalidConfirm, "starttls is \"postgres\", \"smtp\" or \"imap\", or else empty.")
		}
		all = append(all, c)
	}
	return all
}

func isHostAndPort(address string) bool {
	host, port, err := net.SplitHostPort(address)
	number, _ := strconv.Atoi(port)
	return err == nil && host != "" && 0 < number && number < 1<<16
}
