package confirm

import (
	"bufio"
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/jobspec"
)

func selfSigned(t *testing.T, algorithm x509.PublicKeyAlgorithm, name string) tls.Certificate {
	var key crypto.Signer
	var err error
	if algorithm == x509.RSA {
		key, err = rsa.GenerateKey(rand.Reader, 1024)
	} else {
		key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	}
	must.NoError(t, err)
	template := &x509.Certificate{DNSNames: []string{name}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must.NoError(t, err)
	leaf, err := x509.ParseCertificate(der)
	must.NoError(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

// serve says the lines of a dialogue at even places, expects those between, and then speaks TLS.
func serve(t *testing.T, config *tls.Config, dialogue ...string) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	converse := func(conn net.Conn) {
		defer conn.Close()
		lines := bufio.NewReader(conn)
		for i, line := range dialogue {
			if i%2 == 0 {
				_, _ = io.WriteString(conn, line)
			} else if got, _ := lines.ReadString('\n'); got != line {
				return
			}
		}
		_ = tls.Server(conn, config).Handshake()
	}
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go converse(conn)
		}
	}()
	return l.Addr().String()
}

func TestEachCertificateOfAPortIsFound(t *testing.T) {
	all := []tls.Certificate{selfSigned(t, x509.ECDSA, "a.test"), selfSigned(t, x509.RSA, "a.test"), selfSigned(t, x509.ECDSA, "*.b.test")}
	address := serve(t, &tls.Config{Certificates: all, ClientAuth: tls.RequireAnyClientCert})
	for _, want := range all {
		got, err := Network{}.Leaf(t.Context(), targetOf(jobspec.Confirm{Address: address}, want.Leaf))
		must.NoError(t, err)
		must.True(t, got.Equal(want.Leaf))
	}
}

func TestTLSIsStartedInMail(t *testing.T) {
	want := selfSigned(t, x509.ECDSA, "mail.test")
	for _, c := range []struct {
		protocol jobspec.StartTLS
		dialogue []string
		problem  string
	}{
		{"smtp", []string{"220-mail\r\n220 ready\r\n", "EHLO localhost\r\n", "250-mail\r\n250 STARTTLS\r\n", "STARTTLS\r\n", "220 go\r\n"}, ""},
		{"smtp", []string{"220 ready\r\n", "EHLO localhost\r\n", "250 mail\r\n", "STARTTLS\r\n", "502 no\r\n"}, "does not offer TLS"},
		{"smtp", []string{"* OK ready\r\n"}, "does not speak SMTP"},
		{"imap", []string{"* OK ready\r\n", "a STARTTLS\r\n", "* CAPABILITY IMAP4rev1\r\na ok go\r\n"}, ""},
		{"imap", []string{"* OK ready\r\n", "a STARTTLS\r\n", "a BAD no\r\n"}, "does not offer TLS"},
		{"postgres", []string{"N", "\n"}, "does not offer TLS"},
	} {
		address := serve(t, &tls.Config{Certificates: []tls.Certificate{want}}, c.dialogue...)
		got, err := Network{}.Leaf(t.Context(), Target{Address: address, StartTLS: c.protocol, Key: x509.ECDSA})
		if c.problem != "" {
			must.ErrorContains(t, err, c.problem)
			continue
		}
		must.NoError(t, err)
		must.True(t, got.Equal(want.Leaf))
	}
}

func FuzzStartTLS(f *testing.F) {
	f.Add([]byte("220 a\r\n250-b\r\n250 c\r\n220 d\r\n"))
	f.Add([]byte("* OK\r\n* x\r\na OK\r\n"))
	f.Add([]byte("500 \x1b[2J\r\n"))
	f.Fuzz(func(t *testing.T, said []byte) {
		for _, protocol := range []jobspec.StartTLS{jobspec.StartTLSPostgres, jobspec.StartTLSSMTP, jobspec.StartTLSIMAP} {
			conn := struct {
				io.Reader
				io.Writer
			}{bytes.NewReader(said), io.Discard}
			if err := startTLS(conn, protocol); err != nil {
				must.StrNotContains(t, err.Error(), "\x1b")
			}
		}
	})
}
