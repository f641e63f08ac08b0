package acme

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/mholt/acmez/v3/acme"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/kinds/signer/acme/keyfile"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
	"github.com/reconcile/reconcile/jobspec"
)

// accountRecord is stored before the CA hears of its key. A CA gives a key that it knows
// the same account again, so no crash or race makes a second one.
type accountRecord struct {
	Key   []byte `json:"key"`
	URL   string `json:"url,omitempty"`
	Email string `json:"email,omitempty"` // as the CA has it

	// Issuer is the name that the CA goes by in a dns-persist-01 record.
	Issuer string `json:"issuer,omitempty"`
}

// accountKey leaves out the signer's name, so that signers of one CA share an account, and
// DNS records that name it outlast a renaming.
func (c *CA) accountKey() string {
	id := c.spec.Directory
	if c.spec.EAB != nil {
		id += " " + c.spec.EAB.KeyID
	}
	return shared.Accounts + "acme-" + pki.Fingerprint([]byte(id))
}

// account returns the signer's account, and registers it if need be.
func (c *CA) account(ctx context.Context, s *session) (acme.Account, error) {
	c.registering.Lock()
	defer c.registering.Unlock()
	record, err := c.keyedAccount(ctx)
	if err != nil {
		return acme.Account{}, signer.Free(err)
	}
	account := acme.Account{Location: record.URL}
	if account.PrivateKey, err = pki.DecodeKey(record.Key); err != nil {
		return account, fmt.Errorf("the account's key: %w", err)
	}
	if c.spec.Email != "" {
		account.Contact = []string{"mailto:" + c.spec.Email}
	}
	switch {
	case record.URL == "":
		if account.Location, err = c.register(ctx, s, account); err != nil {
			return account, fmt.Errorf("registering an account: %w", err)
		}
	case c.spec.Email != "" && c.spec.Email != record.Email:
		if _, err := call(ctx, s, func(ctx context.Context) (acme.Account, error) { return s.client.UpdateAccount(ctx, account) }); err != nil {
			// An address is not worth a renewal.
			c.env.Emit(event.Event{Type: event.Warning, Form: "changing the email address of {detail}: {error}", Detail: record.URL, Err: err})
			return account, nil
		}
	default:
		return account, nil
	}
	return account, c.amendAccount(ctx, func(r *accountRecord) { r.URL, r.Email = account.Location, c.spec.Email })
}

// keyedAccount returns the stored account, after giving it a key if it has none.
func (c *CA) keyedAccount(ctx context.Context) (accountRecord, error) {
	record, _, damage := load[accountRecord](c.env.Shared, c.accountKey())
	if record.Key != nil {
		return record, nil
	}
	if damage != nil {
		c.env.Emit(event.Event{Type: event.Warning, Reason: event.RecordDamaged, Form: "registering a new account at {detail}: {error}", Detail: c.spec.Directory, Err: damage})
	}
	key, err := c.env.NewKey(jobspec.ECDSAP256)
	if err != nil {
		return record, err
	}
	encoded, err := pki.EncodeKey(key)
	if err != nil {
		return record, err
	}
	return update(ctx, c.env.Shared, c.accountKey(), func(r *accountRecord) bool {
		if r.Key != nil {
			return false
		}
		r.Key = encoded
		return true
	})
}

func (c *CA) amendAccount(ctx context.Context, change func(*accountRecord)) error {
	_, err := update(ctx, c.env.Shared, c.accountKey(), func(r *accountRecord) bool {
		before := *r
		change(r)
		return r.URL != before.URL || r.Email != before.Email || r.Issuer != before.Issuer
	})
	return signer.Free(err)
}

// register returns the URL of the account with a key.
func (c *CA) register(ctx context.Context, s *session, account acme.Account) (string, error) {
	directory, err := call(ctx, s, s.client.GetDirectory)
	if err != nil {
		return "", err
	}
	if eab := c.spec.EAB; eab != nil {
		key, err := keyfile.HMAC(eab.HMACKeyFile)
		if err == nil {
			err = account.SetExternalAccountBinding(ctx, s.client, acme.EAB{KeyID: eab.KeyID, MACKey: base64.RawURLEncoding.EncodeToString(key)})
		}
		if err != nil {
			return "", signer.Free(err)
		}
	} else if directory.Meta != nil && directory.Meta.ExternalAccountRequired {
		return "", errors.New("this CA takes only its customers; add an eab block with the key that it gave you")
	}
	account.TermsOfServiceAgreed = true
	account, err = call(ctx, s, func(ctx context.Context) (acme.Account, error) { return s.client.NewAccount(ctx, account) })
	if h, held := errors.AsType[signer.NotBefore](err); held {
		err = signer.NotBefore{Time: h.Time, Why: h.Why, Everyone: true}
	}
	if err == nil && account.Location == "" {
		err = errors.New("the CA gave it no URL")
	}
	return account.Location, err
}
