// Package order gets leaves from outside signers. An order is a node that exists for as long
// as some certificate wants its names. It owns the leaf and its key, decides when to renew,
// paces the CA, and keeps all of that in a record which instances and hosts share.
package order

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

// Subject is what certificates must have in common to share a leaf. Its JSON names a stored
// record, so a new field must be left out while it is zero.
type Subject struct {
	Signer string `json:"signer"`
	CA     string `json:"ca"`              // the ID in its Info
	Scope  string `json:"scope,omitempty"` // of the login

	// CommonName and the usages are set only if the job wrote them.
	CommonName string          `json:"common_name,omitempty"`
	Names      []string        `json:"names,omitempty"`
	URIs       []string        `json:"uris,omitempty"`
	Server     bool            `json:"server,omitempty"`
	Client     bool            `json:"client,omitempty"`
	KeyType    jobspec.KeyType `json:"key_type"`

	// AnyKey lets the CA call for another type.
	AnyKey bool `json:"any_key,omitempty"`
}

// ID names the order of a subject.
func (s Subject) ID() string {
	encoded, _ := json.Marshal(s) // it is plain data
	sum := sha256.Sum256(encoded)
	return s.Signer + "/" + hex.EncodeToString(sum[:16])
}

// Need returns the state of the order for a subject, which becomes an input of the node.
// An order does nothing until its [Desk] has a want.
func Need(env *resource.Env, p *loop.Pass, s Subject) loop.Input[State] {
	id := s.ID()
	// It has no kind, which keeps it out of a status: its certificates speak for it.
	return loop.Need[State](p, loop.Demand{Address: Address(id), New: func() loop.Node {
		desk := &Desk{Address: Address(id), wants: map[loop.Address]Want{}}
		return &node{env: env, id: id, subject: s, desk: desk, output: &State{Desk: desk}}
	}})
}

// Address returns the address of the order with an ID.
func Address(id string) loop.Address { return loop.NewAddress("order", id) }

// Leaf is one issuance.
type Leaf struct {
	Order   string           `json:"order"`
	Version resource.Version `json:"version"` // grows with each leaf of the order

	// Certificates is the chain as far as the CA gave it, and Key the leaf's. Both are PEM.
	Certificates string `json:"certificates"`
	Key          string `json:"key"`

	// KeyType is set if the CA called for it, in place of the subject's.
	KeyType jobspec.KeyType `json:"key_type,omitempty"`

	IssuedAt  time.Time     `json:"issued_at"`
	NotBefore time.Time     `json:"not_before"`
	NotAfter  time.Time     `json:"not_after"` // of the whole chain
	AskedTTL  time.Duration `json:"asked_ttl_ns,omitempty"`

	// Why is empty for a first leaf, and for one that came when the last was due.
	Why event.Chain `json:"why,omitzero"`
}

// ValidAt reports whether there is a leaf, and it can be used at a time.
func (l *Leaf) ValidAt(now time.Time) bool {
	return l != nil && !now.Before(l.NotBefore) && now.Before(l.NotAfter)
}

// State is the output of an order.
type State struct {
	Desk *Desk

	// Leaf is the newest, unless there is none or that is revoked.
	Leaf *Leaf

	// Err is why the last attempt at anything failed, and Held says that the next waits
	// for a stored time. NextAt is that of the next attempt, or else of the next renewal. It is zero
	// while that is not known.
	Err    error
	Held   bool
	NextAt time.Time

	// NeedsLogin says that there is work to do, and no want has a login.
	NeedsLogin bool

	// Pending says that the CA is at work on an order.
	Pending bool
}

// Want is the terms on which one certificate wants a leaf. Where they differ, the shortest
// times hold, and the key is kept if any says so.
type Want struct {
	TTL, RenewAfter time.Duration // zero unless written
	ReuseKey        bool
	Login           string // the secret of a [signer.Login]

	// Has is the leaf that the certificate has from this order, and Key the key that it has
	// from anywhere, if that is of the subject's type.
	Has *Leaf
	Key string
}

// Desk is where certificates tell an order what they want. It is safe for concurrent use.
type Desk struct {
	Address loop.Address

	mu    sync.Mutex
	wants map[loop.Address]Want
	renew []resource.Version
}

// Want records what a certificate wants, and wakes the order if that is news.
func (d *Desk) Want(p *loop.Pass, from loop.Address, w Want) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if old, known := d.wants[from]; !known || old != w {
		d.wants[from] = w
		p.Nudge(d.Address)
	}
}

// Leave forgets what a certificate wanted. A nil desk has nothing to forget.
func (d *Desk) Leave(from loop.Address) {
	if d != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.wants, from)
	}
}

// Renew asks for a leaf that is newer than has, which may be nil, with no back-off but the CA's own.
func (d *Desk) Renew(p *loop.Pass, has *Leaf) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.renew = append(d.renew, versionOf(has))
	p.Nudge(d.Address)
}

// terms returns what the certificates want between them, and false if there are none.
func (d *Desk) terms() (all Want, wanted bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, from := range slices.Sorted(maps.Keys(d.wants)) {
		w := d.wants[from]
		all.TTL, all.RenewAfter = shorter(all.TTL, w.TTL), shorter(all.RenewAfter, w.RenewAfter)
		if all.Login == "" {
			all.Login = w.Login
		}
		if w.ReuseKey && all.Key == "" {
			all.ReuseKey, all.Key = true, w.Key
		}
		if w.Has != nil && (all.Has == nil || w.Has.Version > all.Has.Version) {
			all.Has = w.Has
		}
	}
	return all, len(d.wants) > 0
}

// serve passes on the leaves whose renewal was asked for, and forgets them once do has succeeded.
func (d *Desk) serve(do func(renew []resource.Version) error) error {
	d.mu.Lock()
	renew := d.renew
	d.mu.Unlock()
	if len(renew) == 0 {
		return nil
	}
	if err := do(renew); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.renew = d.renew[len(renew):]
	return nil
}

// shorter returns the shorter of two durations, where zero is none.
func shorter(a, b time.Duration) time.Duration {
	if a == 0 || (b != 0 && b < a) {
		return b
	}
	return a
}

func (s Subject) request(w Want, now time.Time) signer.Request {
	return signer.Request{CommonName: s.CommonName, Names: s.Names, URIs: s.URIs, Server: s.Server, Client: s.Client, Now: now, TTL: w.TTL}
}
