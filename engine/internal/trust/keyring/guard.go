package keyring

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// Guard is a shared store in which no ring goes back to before a revocation that
// this host has seen. etcd and the local store can each be put back from an older
// copy, so what it has seen is kept in a file apart from both.
type Guard struct {
	shared.Store

	// Clocks is nil for a host on its own.
	Clocks *Clocks

	// Save, if set, stores the file that [Guard.Load] takes.
	Save func(file []byte) error

	// WentBack, if set, is told of each stored ring that is set aside.
	WentBack func(key string)

	sealer *store.Sealer

	mu      sync.Mutex
	known   map[string]*revocations // by key
	told    map[string]int64        // the revision of each
	unsaved bool
}

// remembered is one ring in a guard's file. IDs are public, and in the clear so that
// they outlast a change of the key file.
type remembered struct {
	revocations
	Sealed []byte `json:"sealed,omitempty"`
}

// NewGuard guards a store. Its file is sealed with key.
func NewGuard(s shared.Store, key store.Key) (*Guard, error) {
	sealer, err := store.NewSealer(key)
	return &Guard{Store: s, sealer: sealer, known: map[string]*revocations{}, told: map[string]int64{}}, err
}

// Load recalls what an earlier guard saved.
func (g *Guard) Load(file []byte) error {
	var rings map[string]remembered
	if json.Unmarshal(file, &rings) != nil {
		return errors.New("it does not decode")
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for key, r := range rings {
		// Without the ring, one that has gone back gets a new key.
		if plain, err := g.sealer.Open(key, r.Sealed); err != nil || json.Unmarshal(plain, &r.Last) != nil {
			r.Last = nil
		}
		g.known[key] = &r.revocations
	}
	return nil
}

func (g *Guard) save() error {
	if !g.unsaved || g.Save == nil {
		return nil
	}
	rings := map[string]remembered{}
	for key, v := range g.known {
		plain, err := json.Marshal(v.Last)
		if err != nil {
			return err
		}
		rings[key] = remembered{*v, g.sealer.Seal(key, plain)}
	}
	file, err := json.Marshal(rings)
	if err == nil {
		err = g.Save(file)
	}
	if err != nil {
		return fmt.Errorf("keeping the list of revoked keys: %w", err)
	}
	g.unsaved = false
	return nil
}

// The kinds of node that keep a ring.
const (
	SignerKind = "signer"
	IssuerKind = "issuer"
)

// ringPrefixes says where in the shared store each kind keeps its rings, by name.
var ringPrefixes = map[string]string{SignerKind: shared.Signers, IssuerKind: shared.Issuers}

func isRing(key string) bool {
	return strings.HasPrefix(key, shared.Signers) || strings.HasPrefix(key, shared.Issuers)
}

func rings(s shared.Store) []shared.Entry {
	return append(s.List(shared.Signers), s.List(shared.Issuers)...)
}

// AddressOf returns the address of the ring under a key: signer.NAME for signers/NAME.
func AddressOf(key string) loop.Address {
	for kind, prefix := range ringPrefixes {
		if name, ok := strings.CutPrefix(key, prefix); ok {
			return loop.NewAddress(kind, name)
		}
	}
	return ""
}

// Admit returns an entry from elsewhere, such as a backup, as this host would use
// it, and reports whether it had gone back to before a revocation.
func (g *Guard) Admit(e shared.Entry) (_ shared.Entry, wentBack bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.admit(e)
}

func (g *Guard) admit(e shared.Entry) (_ shared.Entry, wentBack bool) {
	if !isRing(e.Key) {
		return e, false
	}
	stored, err := Decode(e)
	if err != nil {
		return e, false
	}
	var v revocations
	if known := g.known[e.Key]; known != nil {
		v = *known
	}
	ring := stored
	if e.Value == nil {
		// It may only be that etcd is yet to answer, so there is nothing to learn.
		ring.Banned = v.Revoked
	} else if ring, wentBack = v.admit(stored); v.Last != nil && !reflect.DeepEqual(&v, g.known[e.Key]) {
		g.known[e.Key], g.unsaved = &v, true
	}
	_ = g.save() // Repair reports it
	if !reflect.DeepEqual(ring, stored) {
		e.Value, e.Err = json.Marshal(ring)
	}
	return e, wentBack
}

// Get implements [shared.Store].
func (g *Guard) Get(key string) shared.Entry {
	if !isRing(key) {
		return g.Store.Get(key)
	}
	_, e := g.get(key)
	return e
}

// get reads under the lock, or a slow reader would take its own entry for a step back.
func (g *Guard) get(key string) (stored, admitted shared.Entry) {
	g.mu.Lock()
	stored = g.Store.Get(key)
	admitted, wentBack := g.admit(stored)
	tell := wentBack && g.WentBack != nil && g.told[key] != stored.Revision
	if tell {
		g.told[key] = stored.Revision
	}
	g.mu.Unlock()
	if tell {
		g.WentBack(key)
	}
	return stored, admitted
}

// List implements [shared.Store].
func (g *Guard) List(prefix string) []shared.Entry {
	entries := g.Store.List(prefix)
	for i, e := range entries {
		if isRing(e.Key) {
			entries[i] = g.Get(e.Key)
		}
	}
	return entries
}

// Swap implements [shared.Store].
func (g *Guard) Swap(ctx context.Context, w shared.Write) error {
	err := g.Store.Swap(ctx, w)
	g.Get(w.Key)
	return err
}

// Behind reports whether any stored ring has gone back to before a revocation.
func (g *Guard) Behind() (behind bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, e := range rings(g.Store) {
		_, wentBack := g.admit(e)
		behind = behind || wentBack
	}
	return behind
}

// Revoked reports whether the ring at an address is known to have had a key revoked.
func (g *Guard) Revoked(address loop.Address, id string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	p := address.Parts()
	v := g.known[ringPrefixes[p.Kind]+p.Name]
	return v != nil && slices.Contains(v.Revoked, id)
}

// Repair looks at every ring, whether or not this host uses it, and stores what it
// has had to correct, for the hosts that know less.
func (g *Guard) Repair(ctx context.Context) error {
	var errs []error
	for _, e := range rings(g.Store) {
		stored, admitted := g.get(e.Key)
		if stored.Revision == 0 || bytes.Equal(stored.Value, admitted.Value) {
			continue
		}
		// The write that came first wakes the caller again.
		if err := g.Swap(ctx, shared.Write{Key: e.Key, Value: admitted.Value, Revision: stored.Revision}); !errors.Is(err, shared.ErrConflict) {
			errs = append(errs, err)
		}
	}
	return errors.Join(append(errs, g.flush())...)
}

func (g *Guard) flush() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.save()
}

// Alone reports whether a store is that of a host on its own.
func Alone(s shared.Store) bool {
	if g, ok := s.(*Guard); ok {
		s = g.Store
	}
	_, alone := s.(*shared.Embedded)
	return alone
}
