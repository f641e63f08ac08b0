package confirm

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/textproto"
	"strings"
	"time"

	"github.com/reconcile/reconcile/jobspec"
)

const (
	dialTimeout = 5 * time.Second

	// maxGreeting bounds what a server may say before TLS begins.
	maxGreeting = 64 << 10
)

// Target is a port, and how a client that wants one certificate of it would ask.
type Target struct {
	Address, ServerName string
	StartTLS            jobspec.StartTLS
	Key                 x509.PublicKeyAlgorithm
}

// Dialer finds out which certificate a port presents.
type Dialer interface {
	Leaf(ctx context.Context, t Target) (*x509.Certificate, error)
}

// Network is the [Dialer] of a real run.
type Network struct{}

// Leaf implements [Dialer].
func (Network) Leaf(ctx context.Context, t Target) (*x509.Certificate, error) {
	leaf, err := handshake(ctx, t, new(tls.Config))
	if err != nil || leaf.PublicKeyAlgorithm == t.Key {
		return leaf, err
	}
	// The port may have a certificate of each type. In crypto/tls, only the cipher suites of
	// TLS 1.2 let a client say which one it wants.
	only := &tls.Config{MaxVersion: tls.VersionTLS12}
	for _, suite := range tls.CipherSuites() {
		if strings.Contains(suite.Name, "_RSA_") == (t.Key == x509.RSA) {
			only.CipherSuites = append(only.CipherSuites, suite.ID)
		}
	}
	if other, err := handshake(ctx, t, only); err == nil {
		return other, nil
	}
	return leaf, nil
}

func handshake(ctx context.Context, t Target, config *tls.Config) (leaf *x509.Certificate, err error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", t.Address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })()
	if err := startTLS(conn, t.StartTLS); err != nil {
		return nil, err
	}
	// Nothing is sent or trusted: the certificate is compared with ours. It is taken as soon as it
	// comes, since a server that demands one of its clients ends the handshake after that.
	config.ServerName, config.InsecureSkipVerify = t.ServerName, true
	config.VerifyConnection = func(s tls.ConnectionState) error {
		leaf = s.PeerCertificates[0]
		return nil
	}
	client := tls.Client(conn, config)
	defer client.Close()
	if err := client.Handshake(); leaf == nil {
		return nil, err
	}
	return leaf, nil
}

var errNoTLS = errors.New("it does not offer TLS")

// startTLS speaks a protocol up to where TLS begins.
func startTLS(conn io.ReadWriter, protocol jobspec.StartTLS) error {
	if protocol == "" {
		return nil
	}
	lines := textproto.NewReader(bufio.NewReader(io.LimitReader(conn, maxGreeting)))
	switch protocol {
	case jobspec.StartTLSPostgres:
		return startPostgres(conn, lines.R)
	case jobspec.StartTLSSMTP:
		return startSMTP(conn, lines)
	default:
		return startIMAP(conn, lines)
	}
}

func startPostgres(w io.Writer, r io.ByteReader) error {
	const sslRequest = "\x00\x00\x00\x08\x04\xd2\x16\x2f" // its length, and the code 1234.5679
	if _, err := io.WriteString(w, sslRequest); err != nil {
		return err
	}
	answer, err := r.ReadByte()
	if err == nil && answer != 'S' {
		return errNoTLS
	}
	return err
}

func startSMTP(w io.Writer, r *textproto.Reader) error {
	for _, step := range []struct {
		say    string
		expect int
	}{{"", 220}, {"EHLO localhost\r\n", 250}, {"STARTTLS\r\n", 220}} {
		if _, err := io.WriteString(w, step.say); err != nil {
			return err
		}
		// What the server says is its own text, and goes in no error.
		switch _, _, err := r.ReadResponse(step.expect); {
		case errors.As(err, new(*textproto.Error)):
			return errNoTLS
		case errors.As(err, new(textproto.ProtocolError)):
			return errors.New("it does not speak SMTP")
		case err != nil:
			return err
		}
	}
	return nil
}

func startIMAP(w io.Writer, r *textproto.Reader) error {
	line, err := r.ReadLine()
	if err == nil && !strings.HasPrefix(strings.ToUpper(line), "* OK") {
		return errors.New("it does not greet as an IMAP server")
	}
	if err == nil {
		_, err = io.WriteString(w, "a STARTTLS\r\n")
	}
	for err == nil && strings.HasPrefix(line, "*") {
		line, err = r.ReadLine()
	}
	if err == nil && !strings.HasPrefix(strings.ToUpper(line), "A OK") {
		return errNoTLS
	}
	return err
}
