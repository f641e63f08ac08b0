package keyring

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// maxSteps ends a pass that keeps losing races. The loop tries again.
const maxSteps = 32

// Manager rotates one ring in the shared store. The node of a signer or an issuer
// embeds it, and calls [Manager.Sync] from its Reconcile.
type Manager struct {
	Env     *resource.Env
	Address loop.Address
	Key     string // in the shared store

	// Spec describes the declaration, which all hosts must agree on.
	Spec       string
	RenewShare float64
	Retain     time.Duration

	byHand, revoke bool
	behindSince    time.Time
	follows        bool // other hosts coordinate the ring

	mu    sync.Mutex
	phase string
}

// KeySource is where a ring's keys come from.
type KeySource struct {
	New func(now time.Time) (Key, error)

	// Wants, if set, says why a ring should move to a new key before it is due.
	// A next key that it objects to is replaced.
	Wants func(r Ring) event.Cause

	// Waiting, if set, returns by when a key that the ring lacks must become the next, or zero.
	Waiting func(r Ring) time.Time
}

// Rotate implements [resource.Rotator].
func (m *Manager) Rotate(revoke bool) error {
	m.byHand, m.revoke = true, revoke
	return nil
}

// Rotating reports whether a rotation was asked for by hand, and has not yet begun.
func (m *Manager) Rotating() bool { return m.byHand }

// Drop implements [loop.Dropper]. The ring itself stays in the store.
func (m *Manager) Drop(context.Context) { Leave(m.Env, m.Address) }

// Leave tells the other hosts that this one no longer uses the ring at an address.
func Leave(env *resource.Env, address loop.Address) {
	env.Shared.Watch(address)
	env.Shared.Announce(progressPrefix(address)+env.Node, nil)
	env.Shared.Announce(reportPrefix(address)+env.Node, nil)
}

// Phase says where a rotation stands, and is empty between rotations.
func (m *Manager) Phase() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.phase
}

// Notice returns how long, at least, a ring in use publishes its next key before that signs,
// if the rotation begins on time.
func (m *Manager) Notice(r Ring) time.Duration {
	life := r.Active.NotAfter.Sub(r.Active.CreatedAt)
	if r.Active.Imported {
		return graceOf(life)
	}
	return graceOf(resource.Scale(life, min(m.RenewShare, 1-m.RenewShare)))
}

// BehindSince is zero unless this host is catching up with the others: it has yet
// to hear from them, or to give its tasks the key that they now sign with.
func (m *Manager) BehindSince() time.Time { return m.behindSince }

func (m *Manager) noteBehind(behind bool) {
	if !behind {
		m.behindSince = time.Time{}
	} else if m.behindSince.IsZero() {
		m.behindSince = m.Env.Now()
	}
}

// Decode reads a stored ring.
func Decode(e shared.Entry) (Ring, error) {
	r := Ring{Format: format}
	switch {
	case e.Err != nil:
		return Ring{}, e.Err
	case e.Revision == 0 && e.Value == nil:
	case json.Unmarshal(e.Value, &r) != nil:
		return Ring{}, fmt.Errorf("%w %q: it does not decode", store.ErrDamaged, e.Key)
	case r.Format > format:
		return Ring{}, fmt.Errorf("%s was %w", e.Key, store.ErrNewer)
	}
	return r, nil
}

// Sync takes every step that is due, and returns the ring as it then stands.
func (m *Manager) Sync(ctx context.Context, p *loop.Pass, source KeySource) (Ring, loop.Result) {
	var putOff bool
	defer func() { m.byHand, m.revoke = m.byHand && putOff, m.revoke && putOff }()
	h := holdings{subject: m.Address, busy: p.Busy, holders: sync.OnceValue(func() resource.Holders { return holdersOf(p) })}

	var ring Ring
	for range maxSteps {
		m.watch()
		entry := m.Env.Shared.Get(m.Key)
		var err error
		if ring, err = Decode(entry); errors.Is(err, store.ErrDamaged) && m.byHand {
			ring = Ring{Format: format}
		} else if err != nil {
			return Ring{}, loop.Result{Err: fmt.Errorf("%w; restore a backup, or start afresh with `reconcile rotate %s`", err, m.Address)}
		}
		h.peers, h.active = peerReports(m.Env, m.Address), ring.Active
		h.coordinators = otherCoordinators(m.Env.Node, h.peers)
		if m.follows != (h.coordinators != nil) {
			m.follows = !m.follows
			continue // to read again under the new watch
		}
		health := m.Env.Shared.Health()
		own := h.report(ring, m.Spec)
		m.noteBehind(errors.Is(health, shared.ErrSyncing) || own.Behind)
		own.publish(m.Env, m.Address)

		if err := health; errors.Is(err, shared.ErrSyncing) && !m.byHand {
			return ring, loop.Result{Waiting: []string{"the shared store"}}
		} else if err != nil {
			return ring, loop.Result{Err: err, Passive: true}
		}

		s, next, err := m.planByClock(ring, source, h)
		if putOff = errors.Is(err, ErrClockUnchecked); putOff {
			return ring, loop.Result{Waiting: []string{err.Error()}, WakeAt: m.Env.Now().Add(askGap)}
		} else if err != nil {
			return ring, loop.Result{Err: err}
		}
		if next == nil {
			return ring, m.rest(s, h)
		}
		value, err := json.Marshal(next)
		if err == nil {
			p.Blocking(func() {
				err = m.Env.Shared.Swap(ctx, shared.Write{Key: m.Key, Value: value, Revision: entry.Revision})
			})
		}
		if err == nil {
			m.announce(s, *next)
		} else if !errors.Is(err, shared.ErrConflict) {
			return ring, loop.Result{Err: err}
		}
	}
	return ring, loop.Result{Err: shared.ErrConflict}
}

func (m *Manager) watch() {
	prefixes := []string{m.Key, reportPrefix(m.Address), shared.Clocks}
	if !m.follows {
		prefixes = append(prefixes, progressPrefix(m.Address))
	}
	m.Env.Shared.Watch(m.Address, prefixes...)
}

// plan returns the next step, and the ring after it unless the step is to rest.
func (m *Manager) plan(r Ring, source KeySource, h holdings) (step, *Ring, error) {
	now := m.Env.Now()
	f := facts{now: now, renewShare: m.RenewShare, lacking: h.lacking, using: h.using, follows: h.coordinators != nil}
	// Hosts that declare the ring differently would discard each other's next key for ever.
	if source.Wants != nil && r.Active != nil && len(h.disagreeing(m.Spec)) == 0 {
		f.wanted = source.Wants(r)
	}
	if source.Waiting != nil {
		f.makeWayBy = source.Waiting(r)
	}
	switch {
	case r.Active == nil:
	case r.Shared && !m.byHand && slices.ContainsFunc(r.Keys(), func(k Key) bool { return now.Before(k.NotBefore) }):
		// Alone, a host would replace the key. Here that would take it from the others.
		return step{}, nil, errBeforeKeys(now, m.Address)
	case len(h.peers) > 0 && !r.Shared:
		r.Shared = true
		return step{}, &r, nil
	case r.Retain < m.Retain:
		r.Retain = m.Retain
		return step{}, &r, nil
	case m.revoke && !r.Active.Revoked:
		r = r.revoke()
		return step{}, &r, nil
	case r.Next != nil && !f.wanted.None():
		r.Next, r.TrustedAt = nil, time.Time{}
		return step{action: discard, reason: f.wanted}, &r, nil
	case m.byHand && r.Next == nil && !r.Active.Imported:
		f.wanted = event.AskedFor
	}

	s := decide(r, f)
	switch s.action {
	case rest:
		return s, nil, nil
	case replace, prepare:
		key, err := source.New(now)
		if err == nil && slices.Contains(r.Banned, key.ID) {
			err = errors.New("the only key on offer is revoked")
		}
		if err != nil {
			return s, nil, err
		}
		key.Unconfirmed = h.clock == lone && !key.Imported
		if s.action == replace {
			r = r.activate(key, now)
		} else {
			r.Next, r.TrustedAt = &key, time.Time{}
		}
		r.Retain = max(r.Retain, m.Retain)
	case discard:
		r.Next, r.TrustedAt = nil, time.Time{}
	case confirm:
		r.TrustedAt = now
	case promote:
		r = r.activate(*r.Next, now)
	case drop:
		r = r.without(s.key)
	}
	return s, &r, nil
}

func (m *Manager) rest(s step, h holdings) loop.Result {
	m.mu.Lock()
	m.phase = s.phase
	m.mu.Unlock()
	result := loop.Result{Waiting: s.waiting, WakeAt: s.wakeAt}
	if others := h.disagreeing(m.Spec); len(others) > 0 {
		result.Err = fmt.Errorf("it is declared as %s here, and otherwise on %s; make the job files agree", m.Spec, nameSome(others))
	}
	if g, ok := m.Env.Shared.(*Guard); ok && result.Err == nil {
		result.Err = g.flush()
	}
	return result
}

// announce tells of a step that has been stored.
func (m *Manager) announce(s step, r Ring) {
	emit := func(t event.Type, form string) {
		m.Env.Emit(event.Event{Address: m.Address, Type: t, Form: form, Causes: s.reason.List()})
	}
	switch s.action {
	case replace:
		m.byHand, m.revoke = false, false
		if len(r.Old) == 0 {
			emit(event.Created, "created {address}: {cause}")
		} else {
			emit(event.Rotation, "replaced the key of {address} at once: {cause}")
		}
	case prepare:
		m.byHand, m.revoke = false, false
		emit(event.Rotation, "created the next key of {address}: {cause}")
	case discard:
		emit(event.Rotation, "discarded the next key of {address}: {cause}")
	case promote:
		m.byHand, m.revoke = false, false
		emit(event.Rotation, "switched {address} to its next key: {cause}")
		if len(s.waiting) > 0 {
			m.Env.Emit(event.Event{
				Address: m.Address, Type: event.Warning, Reason: event.TrustLagging,
				Form: "{address} signs with a key that these lag in trusting: {detail}", Detail: nameSome(s.waiting),
			})
		}
	case drop:
		emit(event.Rotation, "dropped an old key of {address}: {cause}")
	case revert:
		emit(event.Warning, "gave up the key in use of {address}: {cause}")
	case rest, confirm:
	}
}
