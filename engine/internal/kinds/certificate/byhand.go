package certificate

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
	"github.com/reconcile/reconcile/jobspec"
)

const (
	// A leaf that is issued by hand is short-lived, as the engine cannot revoke it.
	minTTLByHand = 3 * time.Second
	maxTTLByHand = 30 * 24 * time.Hour
)

// Summary returns what a report says of a certificate.
func Summary(c *x509.Certificate) api.Certificate {
	sum := sha256.Sum256(c.Raw)
	return api.Certificate{
		Subject: c.Subject.String(), Serial: hex.EncodeToString(c.SerialNumber.Bytes()), SHA256: hex.EncodeToString(sum[:]),
		NotBefore: c.NotBefore, NotAfter: c.NotAfter, PEM: string(pki.Encode(c)),
	}
}

// IssueByHand has a signer that publishes its roots give a leaf that belongs to no task.
// Nothing is kept of it but an event. The signer may have a new root to take up afterwards.
func IssueByHand(ctx context.Context, env *resource.Env, ca *signer.Authority, q api.IssueRequest) (api.Issued, error) {
	r, err := requestByHand(q)
	if err != nil {
		return api.Issued{}, err
	}
	var chain []*x509.Certificate
	for keyType, tried := cmp.Or(q.KeyType, jobspec.ECDSAP256), map[jobspec.KeyType]bool{}; !tried[keyType]; {
		if r.Key, err = env.NewKey(keyType); err != nil {
			return api.Issued{}, err
		}
		r.Now, tried[keyType] = env.Now(), true
		chain, err = signByHand(ctx, ca, r, q.Token)
		if wrongKey, ok := errors.AsType[signer.KeyTypeError](err); ok && q.KeyType == "" {
			keyType = wrongKey.Needs
		}
	}
	if err != nil {
		return api.Issued{}, fmt.Errorf("%s: %w", ca.Address, err)
	}

	issued, roots := api.Issued{Signer: string(ca.Address), Certificate: Summary(chain[0])}, ca.Roots()
	env.Emit(event.Event{
		Address: ca.Address, Type: event.Signed, Reason: event.ByHand, Form: "{address} signed a certificate for {label} by hand: {detail}", Label: q.CommonName,
		Detail: fmt.Sprintf("serial number %s, valid until %s", issued.Certificate.Serial, chain[0].NotAfter.UTC().Format(time.RFC3339)),
	})
	if root := chain[len(chain)-1]; ca.Outside != nil && !slices.ContainsFunc(roots, root.Equal) {
		ca.Outside.Offer(root, r.Now, time.Time{})
		roots, issued.Warning = pki.Bundle(append(roots, root)), "its root is new, and is only now being delivered to the tasks"
	}
	key, err := pki.EncodeKey(r.Key)
	if err != nil {
		return api.Issued{}, err
	}
	issued.Files, err = filesByHand(query.Keypair{Cert: string(pki.Encode(pki.WithoutRoot(chain)...)), Key: string(key), CA: string(pki.Encode(roots...))}, q.Password)
	return issued, err
}

func requestByHand(q api.IssueRequest) (signer.Request, error) {
	r := signer.Request{CommonName: q.CommonName, URIs: sortedSet(q.URIs), TTL: q.TTL, Client: true, Server: len(q.Hosts) > 0}
	switch {
	case q.CommonName == "", len(q.CommonName) > maxCommonName, strings.ContainsFunc(q.CommonName, func(c rune) bool { return !unicode.IsPrint(c) || c == unicode.ReplacementChar }):
		return r, fmt.Errorf("the name must be printable text of 1 to %d bytes", maxCommonName)
	case q.TTL < minTTLByHand, q.TTL > maxTTLByHand:
		return r, errors.New("the ttl must be from 3s to 30d")
	}
	for _, host := range q.Hosts {
		name, ok := parseName(host)
		if !ok {
			return r, fmt.Errorf("%q is neither a host name nor an IP address", host)
		}
		r.Names = append(r.Names, name)
	}
	r.Names = sortedSet(r.Names)
	for _, uri := range r.URIs {
		if err := jobspec.CheckURI(uri); err != nil {
			return r, fmt.Errorf("%q %w", uri, err)
		}
	}
	return r, nil
}

var errCannotSign = errors.New("it cannot sign now; see its status")

func signByHand(ctx context.Context, ca *signer.Authority, r signer.Request, token string) ([]*x509.Certificate, error) {
	var answer signer.Answer
	var err error
	if ca.Outside == nil {
		if ca.Ring.Active.Revoked {
			return nil, errors.New("its key is revoked; try again once it has a new one")
		}
		answer, err = ca.Issuer.Issue(r)
	} else if private, ok := ca.Outside.CA.(signer.PrivateCA); ok {
		r.Client, r.Server = false, false // the CA decides
		answer, err = private.Sign(ctx, &signer.Order{Request: r, Login: private.LoginByHand(token), Save: func(context.Context, []byte) error { return errCannotSign }})
	}
	issued, ok := answer.(signer.Issued)
	switch {
	case err != nil:
		return nil, err
	case !ok:
		return nil, errCannotSign
	case ca.Outside != nil:
		err = ca.Check(r, issued.Chain, r.Now)
	}
	return issued.Chain, err
}

func filesByHand(pair query.Keypair, password *string) ([]api.IssuedFile, error) {
	files := []api.IssuedFile{
		{Name: caFile, Data: []byte(pair.CA), Public: true},
		{Name: certFile, Data: []byte(pair.Cert), Public: true},
		{Name: keyFile, Data: []byte(pair.Key)},
		{Name: combinedFile, Data: []byte(pair.Key + pair.Cert)},
	}
	if password == nil {
		return files, nil
	}
	keystore, truststore, err := encodeStores(pair, *password)
	if err != nil {
		return nil, fmt.Errorf("encoding PKCS #12: %w", err)
	}
	return append(files, api.IssuedFile{Name: keystoreFile, Data: keystore}, api.IssuedFile{Name: truststoreFile, Data: truststore}), nil
}
