package challenge

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"strings"

	"github.com/mholt/acmez/v3"
	"github.com/mholt/acmez/v3/acme"
	"github.com/miekg/dns"
)

// alpnPorts has challenge certificates by server name.
var alpnPorts = ports[*tls.Certificate]{serve: func(server *http.Server, l net.Listener, find func(string) (*tls.Certificate, bool)) {
	// The handshake is the whole answer.
	server.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){acmez.ACMETLS1Protocol: func(*http.Server, *tls.Conn, http.Handler) {}}
	_ = server.Serve(tls.NewListener(l, &tls.Config{ // until it is closed
		NextProtos: []string{acmez.ACMETLS1Protocol},
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			cert, ok := find(strings.ToLower(hello.ServerName))
			if !ok || len(hello.SupportedProtos) != 1 || hello.SupportedProtos[0] != acmez.ACMETLS1Protocol {
				return nil, errors.New("no such challenge")
			}
			return cert, nil
		},
	}))
}}

type alpnSolver struct {
	immediate
	loan    *loan
	address string
}

func (alpnSolver) Type() string { return acme.ChallengeTypeTLSALPN01 }

func (s alpnSolver) Place(ctx context.Context, p Proof) error {
	cert, err := acmez.TLSALPN01ChallengeCert(acme.Challenge{Identifier: Identifier(p.Name), KeyAuthorization: p.KeyAuthorization})
	if err != nil {
		return err
	}
	return alpnPorts.offer(s.address, serverName(p), cert, s.loan.take(ctx))
}

func (s alpnSolver) Remove(_ context.Context, p Proof) error {
	alpnPorts.withdraw(s.address, serverName(p))
	return nil
}

// serverName returns what the CA asks for, which for an address is its reverse name (RFC 8738).
func serverName(p Proof) string {
	if reverse, err := dns.ReverseAddr(p.Name); err == nil {
		return strings.TrimSuffix(reverse, ".")
	}
	return strings.ToLower(p.Name)
}
