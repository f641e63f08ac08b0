// Package vaultpki is the outside signer for a role of Vault's PKI secrets engine.
package vaultpki

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/engine/internal/sources/vault"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
	"github.com/reconcile/reconcile/jobspec"
)

const (
	// defaultTTL is what Vault grants if neither the role nor the mount says otherwise.
	defaultTTL = 768 * time.Hour

	maxCommonName = 64
)

type ca struct {
	vault *vault.Vault
	spec  *jobspec.VaultSigner
}

// New returns the client of a role.
func New(v *vault.Vault, spec *jobspec.VaultSigner) signer.PrivateCA { return &ca{v, spec} }

func (c *ca) Info() signer.Info {
	return signer.Info{ID: "vault " + c.spec.Namespace + " " + c.signPath(), PerHost: true, UsualLife: defaultTTL}
}

func (c *ca) Describe(s fields.Sheet) {
	s.Text("vault.mount", c.spec.Mount)
	s.Text("vault.role", c.spec.Role)
	s.Text("vault.issuer", c.spec.Issuer)
	s.Text("vault.namespace", c.spec.Namespace)
}

func (c *ca) signPath() string {
	if c.spec.Issuer != "" {
		return c.spec.Mount + "/issuer/" + c.spec.Issuer + "/sign/" + c.spec.Role
	}
	return c.spec.Mount + "/sign/" + c.spec.Role
}

// Login lets the instances of a task share a leaf, and all tasks that use the engine's token.
func (c *ca) Login(p *loop.Pass, t *resource.Task) (login signer.Login, blocked *loop.Result) {
	if t != nil && t.Spec.Vault != nil {
		login.Scope = t.Address.WithoutIndex()
	}
	login.Secret, blocked = c.vault.Credential(p, t)
	return login, blocked
}

func (c *ca) LoginByHand(token string) []byte { return c.vault.CallerCredential(token) }

// data is the part of Vault's answers that holds certificates.
type data struct {
	Certificate string `json:"certificate"`
	IssuingCA   string `json:"issuing_ca"`

	// CAChain is a list of PEM texts, or from some paths one text.
	CAChain json.RawMessage `json:"ca_chain"`
}

// chainIn returns the first certificate of an answer, and its issuers.
func chainIn(reply vault.Reply) ([]*x509.Certificate, error) {
	var d data
	if err := json.Unmarshal(reply.Data, &d); err != nil {
		return nil, errors.New("it is not a PKI secrets engine's")
	}
	var list []string
	_ = json.Unmarshal(d.CAChain, &list) // where it is one text, Certificate is the same
	certs, err := pki.Decode([]byte(strings.Join(append([]string{d.Certificate, d.IssuingCA}, list...), "\n")))
	if err != nil {
		return nil, err
	}
	return pki.Climb(certs[0], certs[1:]), nil
}

// Chain reads a path that needs no token, so that a host with bundles alone needs none.
func (c *ca) Chain(ctx context.Context) ([]*x509.Certificate, error) {
	path := c.spec.Mount + "/issuer/" + cmp.Or(c.spec.Issuer, "default") + "/json"
	reply, err := c.vault.Call(ctx, nil, vault.Call{Verb: vault.Read, Path: path, Namespace: c.spec.Namespace, What: "read " + path})
	// Vault does not tell a stranger that a mount is absent.
	if vault.IsAbsent(err) || errors.Is(err, fault.ErrDenied) {
		return nil, fmt.Errorf("no issuer can be read at %s in Vault; check the signer's mount and namespace", path)
	} else if err != nil {
		return nil, err
	}
	chain, err := chainIn(reply)
	if err != nil {
		return nil, fmt.Errorf("the answer from %s in Vault: %w", path, err)
	}
	return chain, nil
}

// signing is the body of a call to sign. A role takes the names from it or from the request in it.
type signing struct {
	CSR        string `json:"csr"`
	CommonName string `json:"common_name,omitempty"`
	AltNames   string `json:"alt_names,omitempty"`
	IPs        string `json:"ip_sans,omitempty"`
	URIs       string `json:"uri_sans,omitempty"`
	TTL        string `json:"ttl,omitempty"`
	NotAfter   string `json:"not_after,omitempty"`

	// ExcludeCN keeps a common name that is no host name out of the other names.
	ExcludeCN bool `json:"exclude_cn_from_sans"`
}

func newSigning(r signer.Request) (signing, error) {
	var hosts, ips []string
	for _, name := range r.Names {
		if _, err := netip.ParseAddr(name); err == nil {
			ips = append(ips, name)
		} else {
			hosts = append(hosts, name)
		}
	}
	// A role requires a common name unless it says otherwise.
	if i := slices.IndexFunc(hosts, func(name string) bool { return len(name) <= maxCommonName }); r.CommonName == "" && i >= 0 {
		r.CommonName = hosts[i]
	}
	csr, err := r.CSR()
	s := signing{
		CSR: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: csr})), CommonName: r.CommonName, ExcludeCN: true,
		AltNames: strings.Join(hosts, ","), IPs: strings.Join(ips, ","), URIs: strings.Join(r.URIs, ","),
	}
	if r.TTL != 0 {
		s.TTL = fmt.Sprintf("%ds", r.TTL/time.Second)
	}
	return s, err
}

// Sign's failures are free: Vault rations nothing, and its leaves may last only minutes.
func (c *ca) Sign(ctx context.Context, o *signer.Order) (signer.Answer, error) {
	s, err := newSigning(o.Request)
	if err != nil {
		return nil, err
	}
	reply, err := c.write(ctx, o.Login, "sign at ", c.signPath(), s)
	if end := issuerEnd(err); !end.IsZero() {
		if err := worthAsking(o, end); err != nil {
			return nil, signer.Free(err)
		}
		s.TTL, s.NotAfter = "", end.UTC().Format(time.RFC3339)
		reply, err = c.write(ctx, o.Login, "sign at ", c.signPath(), s)
	}
	if needs := keyTypeNeeded(err); needs != "" {
		err = signer.KeyTypeError{Needs: needs, Err: err}
	}
	if err != nil {
		return nil, signer.Free(err)
	}
	chain, err := chainIn(reply)
	if err != nil {
		return nil, fmt.Errorf("the answer from %s in Vault: %w", c.signPath(), err)
	}
	return signer.Issued{Chain: chain}, nil
}

// keyTypeNeeded returns the type that a role has refused a key for lack of, if there is such
// a type. Reading the role would take a right that few who may sign have.
func keyTypeNeeded(err error) jobspec.KeyType {
	if err == nil {
		return ""
	}
	_, needs, _ := strings.Cut(err.Error(), "role requires ")
	switch begins := func(text string) bool { return strings.HasPrefix(needs, text) }; {
	case begins("keys of type rsa"):
		return jobspec.RSA2048
	case begins("keys of type ec"):
		return jobspec.ECDSAP256
	case begins("keys of type ed25519"):
		return jobspec.Ed25519
	case begins("a minimum of a 3072-bit"), begins("a minimum of a 4096-bit"):
		return jobspec.RSA4096
	case begins("a minimum of a 384-bit"):
		return jobspec.ECDSAP384
	}
	return ""
}

// issuerEnd returns when the issuer expires, if Vault has refused a ttl that reaches past that.
// Only the refusal says which issuer the role uses, and that the role's own ttl is too long.
func issuerEnd(err error) (end time.Time) {
	if err != nil {
		_, rest, _ := strings.Cut(err.Error(), "beyond the expiration of the CA certificate at ")
		text, _, _ := strings.Cut(rest, " ")
		end, _ = time.Parse(time.RFC3339, text)
	}
	return end
}

// worthAsking says why not to ask for a leaf that ends with its issuer.
func worthAsking(o *signer.Order, end time.Time) error {
	if !o.Now.Before(end) || (o.Routine && !o.Replaces.NotAfter.Before(end)) {
		return fmt.Errorf("its issuer in Vault is valid only until %s, so a new certificate would gain nothing; rotate the issuer", end.UTC().Format(time.RFC3339))
	}
	return nil
}

func (c *ca) Revoke(ctx context.Context, l signer.Leaf) error {
	_, err := c.write(ctx, l.Login, "revoke at ", c.spec.Mount+"/revoke", struct {
		Certificate string `json:"certificate"`
	}{string(pki.Encode(l.Chain[0]))})
	return signer.Free(err)
}

func (c *ca) write(ctx context.Context, login []byte, verb, path string, body any) (vault.Reply, error) {
	encoded, err := json.Marshal(body)
	if err != nil {
		return vault.Reply{}, err
	}
	return c.vault.Call(ctx, login, vault.Call{Verb: vault.Write, Path: path, Body: encoded, Namespace: c.spec.Namespace, What: verb + path})
}

// Abandon has nothing to do: Vault signs in one call.
func (*ca) Abandon(context.Context, *signer.Order) error { return nil }

// Advise leaves renewal to the life that was granted.
func (*ca) Advise(context.Context, signer.Leaf) (signer.Advice, error) { return signer.Advice{}, nil }
