package keyring

import (
	"slices"
	"time"
)

// revocations is what a host knows of the revoked keys of one ring. It only grows,
// so hosts that correct a ring by what they know come to agree.
type revocations struct {
	// Revoked keys may be trusted only while everyone moves off them.
	Revoked []string `json:"revoked"`

	// Withdrawn is those of them that have left the ring, never to come back.
	Withdrawn []string `json:"withdrawn,omitempty"`

	// Last is the ring as it last stood, to put in place of one that has gone back.
	Last *Ring `json:"-"`
}

func union(ids []string, more ...string) []string {
	for _, id := range more {
		if !slices.Contains(ids, id) {
			ids = append(slices.Clip(ids), id)
		}
	}
	return ids
}

// revoke marks every key that was stored beside the one in use.
func (r Ring) revoke() Ring {
	if r.Next != nil && !r.Next.Imported {
		r.Banned = union(r.Banned, r.Next.ID)
		r.Next, r.TrustedAt = nil, time.Time{}
	}
	for _, k := range r.Keys() {
		if r.Next == nil || k.ID != r.Next.ID {
			r.Banned = union(r.Banned, k.ID)
		}
	}
	return revocations{Revoked: r.Banned}.enforce(r)
}

// Emptied returns the ring with all of its keys revoked and gone.
func (r Ring) Emptied() Ring {
	emptied := Ring{Format: format, Banned: r.Banned}
	for _, k := range r.Keys() {
		emptied.Banned = union(emptied.Banned, k.ID)
	}
	return emptied
}

// admit learns from a stored ring, and returns the ring to use in its place. It
// reports whether the stored one had gone back to before a revocation.
func (v *revocations) admit(stored Ring) (_ Ring, wentBack bool) {
	keys := stored.Keys()
	v.Revoked = union(v.Revoked, stored.Banned...)
	for _, id := range stored.Banned {
		if !slices.ContainsFunc(keys, func(k Key) bool { return k.ID == id }) {
			v.Withdrawn = union(v.Withdrawn, id)
		}
	}
	for _, k := range keys {
		if k.Revoked {
			v.Revoked = union(v.Revoked, k.ID)
		}
		wentBack = wentBack || slices.Contains(v.Withdrawn, k.ID) || (!k.Revoked && slices.Contains(v.Revoked, k.ID))
	}
	if len(v.Revoked) == 0 {
		return stored, false
	}
	if wentBack && v.Last != nil {
		stored = *v.Last
	}
	ring := v.enforce(stored)
	v.Last = &ring
	return ring, wentBack
}

// enforce takes the withdrawn keys out of a ring, and marks the revoked ones.
func (v revocations) enforce(r Ring) Ring {
	r.Banned = union(r.Banned, v.Revoked...)
	var old []Key
	for _, k := range r.Old {
		if slices.Contains(v.Revoked, k.ID) {
			k.Revoked, k.Private = true, nil
		}
		if !slices.Contains(v.Withdrawn, k.ID) {
			old = append(old, k)
		}
	}
	r.Old = old
	if r.Next != nil && slices.Contains(v.Revoked, r.Next.ID) {
		r.Next, r.TrustedAt = nil, time.Time{}
	}
	switch {
	case r.Active == nil:
	case slices.Contains(v.Withdrawn, r.Active.ID):
		r.Active = nil
	case slices.Contains(v.Revoked, r.Active.ID):
		active := *r.Active
		active.Revoked = true
		r.Active = &active
	}
	return r
}
