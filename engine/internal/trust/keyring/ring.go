// Package keyring rotates a signing key in the order that keeps trust whole:
// create the next key, have everyone trust it, sign with it, and drop the old
// one when nothing that it signed is left. Signers and the issuer share it.
//
// The whole ring is one record, changed by compare-and-swap a step at a time, so
// that neither a crash nor another host can leave it between steps.
package keyring

import (
	"slices"
	"time"
)

// format is the version of a stored [Ring].
const format = 1

// Key is one generation of a signing key.
type Key struct {
	ID      string `json:"id"`
	Private []byte `json:"private,omitempty"` // PEM; dropped once it can never sign again

	// Public is what others must trust: a signer's chain in PEM, or a JWK.
	Public []byte `json:"public"`

	// Anchor is the same for two keys if whoever trusts one trusts the other.
	Anchor string `json:"anchor"`

	// Imported keys came from the user's files, and only the user replaces them.
	Imported bool `json:"imported,omitempty"`
	Revoked  bool `json:"revoked,omitempty"`

	// Unconfirmed keys were made by a clock that no other host has borne out.
	Unconfirmed bool `json:"unwitnessed,omitempty"`

	CreatedAt time.Time `json:"created_at"`
	NotBefore time.Time `json:"not_before"`
	NotAfter  time.Time `json:"not_after"`
	RetiredAt time.Time `json:"retired_at,omitzero"`
}

func (k *Key) validAt(now time.Time) bool {
	return k != nil && !now.Before(k.NotBefore) && now.Before(k.NotAfter)
}

// Ring is the keys of one signer or issuer.
type Ring struct {
	Format int   `json:"format"`
	Active *Key  `json:"active,omitempty"`
	Next   *Key  `json:"next,omitempty"`
	Old    []Key `json:"old,omitempty"`

	// TrustedAt is when everyone was first seen to trust Next.
	TrustedAt time.Time `json:"trusted_at,omitzero"`

	// Retain is the longest life of anything signed that can outlast its key.
	Retain time.Duration `json:"retain_ns,omitempty"`

	// Banned is every key that was ever revoked, which a file or a backup may still hold.
	Banned []string `json:"banned,omitempty"`

	// Shared is set once a second host has been seen to use the ring.
	Shared bool `json:"shared,omitempty"`
}

// Keys returns every key that is to be trusted.
func (r Ring) Keys() []Key {
	keys := slices.Clone(r.Old)
	for _, k := range []*Key{r.Active, r.Next} {
		if k != nil {
			keys = append(keys, *k)
		}
	}
	return keys
}

// Vouches reports whether what the key id signed may stay in use. A revoked key
// is let off until there is another to move to.
func (r Ring) Vouches(id string) bool {
	if r.Active != nil && r.Active.ID == id {
		return true
	}
	return slices.ContainsFunc(r.Keys(), func(k Key) bool { return k.ID == id && !k.Revoked })
}

// SameKeys reports whether two rings in use differ in nothing that their users can tell.
func (r Ring) SameKeys(o Ring) bool {
	return r.Active.ID == o.Active.ID && slices.EqualFunc(r.Keys(), o.Keys(), func(a, b Key) bool {
		return a.ID == b.ID && a.Revoked == b.Revoked
	})
}

// activate makes key the one that signs.
func (r Ring) activate(key Key, now time.Time) Ring {
	if r.Active != nil {
		old := *r.Active
		if old.RetiredAt = now; !r.Shared || !key.Unconfirmed || old.Unconfirmed || old.Revoked {
			old.Private = nil
		}
		r.Old = slices.Clone(r.Old)
		for i := range r.Old {
			r.Old[i].Private = nil // a fallback lasts for one generation
		}
		r.Old = append(r.Old, old)
	}
	r.Active, r.Next, r.TrustedAt = &key, nil, time.Time{}
	return r.without(key.ID)
}

// without drops an old key.
func (r Ring) without(id string) Ring {
	r.Old = slices.DeleteFunc(slices.Clone(r.Old), func(k Key) bool { return k.ID == id })
	return r
}
