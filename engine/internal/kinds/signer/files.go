package signer

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/trust/keyring"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
)

// fromFiles supplies the CA in the user's files. While they are bad the ring is
// offered nothing, and so keeps what it has.
func (n *node) fromFiles() (keyring.KeySource, error) {
	n.Env.Watch(n.Address, n.spec.CertFile, n.spec.KeyFile)
	key, err := n.importKey(n.Env.Now())
	source := keyring.KeySource{New: func(time.Time) (keyring.Key, error) { return key, err }}
	if err != nil {
		return source, err
	}
	n.edited = n.edited || (n.lastFile != "" && n.lastFile != key.ID)
	n.lastFile = key.ID
	source.Wants = func(r keyring.Ring) event.Cause {
		// Among many hosts, files that hold a CA which the ring has left behind are those
		// of a host that is yet to get the new ones, unless they were put back just now.
		left := slices.ContainsFunc(r.Old, func(k keyring.Key) bool { return k.ID == key.ID })
		if newest(r).ID == key.ID {
			n.edited = false
			return event.Cause{}
		}
		// Nor is another host's next key discarded, or the two would take turns for ever.
		busy := r.Next != nil && r.Next.Imported
		if slices.Contains(r.Banned, key.ID) || (r.Shared && !n.edited && (left || busy || r.Active.ID == key.ID)) {
			return event.Cause{}
		}
		return event.Changed(n.spec.CertFile)
	}
	return source, nil
}

func (n *node) importKey(now time.Time) (keyring.Key, error) {
	certText, err := n.read("cert_file", n.spec.CertFile)
	if err != nil {
		return keyring.Key{}, err
	}
	keyText, err := n.read("key_file", n.spec.KeyFile)
	if err != nil {
		return keyring.Key{}, err
	}
	private, err := pki.DecodeKey(keyText)
	if err != nil {
		return keyring.Key{}, fmt.Errorf("key_file %s: %w", n.spec.KeyFile, err)
	}
	certs, err := pki.Decode(certText)
	if err == nil {
		certs, err = chainFor(private, certs, now)
	}
	if err != nil {
		return keyring.Key{}, fmt.Errorf("cert_file %s: %w", n.spec.CertFile, err)
	}
	key, err := newKey(certs, private, now)
	key.Imported = true
	return key, err
}

func (n *node) read(attribute, path string) ([]byte, error) {
	text, err := n.Env.Files.Read(taskdir.Scope{Anywhere: true}, path)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%w: %s %s is not readable by this user", fault.ErrDenied, attribute, path)
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%s %s does not exist", attribute, path)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", attribute, err)
	}
	return text, nil
}

// chainFor finds the certificate of a key, and follows its issuers as far as
// certs has them, in whatever order they came.
func chainFor(private crypto.Signer, certs []*x509.Certificate, now time.Time) ([]*x509.Certificate, error) {
	i := slices.IndexFunc(certs, func(c *x509.Certificate) bool { return pki.IsFor(c, private) })
	if i < 0 {
		return nil, errors.New("the key in key_file does not match the certificate")
	}
	var chain []*x509.Certificate
	for i >= 0 {
		c := certs[i]
		switch {
		case !c.IsCA:
			return nil, fmt.Errorf("%q is not a CA: its basic constraints lack CA:TRUE", c.Subject)
		case c.KeyUsage != 0 && c.KeyUsage&x509.KeyUsageCertSign == 0:
			return nil, fmt.Errorf("%q is not a CA: its key usage lacks keyCertSign", c.Subject)
		case !now.Before(c.NotAfter):
			return nil, fmt.Errorf("%q expired at %s", c.Subject, c.NotAfter.Format(time.RFC3339))
		case now.Before(c.NotBefore):
			return nil, fmt.Errorf("%q is not valid until %s", c.Subject, c.NotBefore.Format(time.RFC3339))
		}
		if chain = append(chain, c); pki.SelfSigned(c) {
			break
		}
		i = slices.IndexFunc(certs, func(parent *x509.Certificate) bool {
			return !slices.Contains(chain, parent) && c.CheckSignatureFrom(parent) == nil
		})
	}
	return chain, nil
}
