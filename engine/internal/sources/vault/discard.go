package vault

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// discard is a token or a lease that its node has let go of. It has a record of its own,
// so it outlasts that node, its task, a crash and the run.
type discard struct {
	Subject loop.Address `json:"subject"` // the address of that node
	Lease   lease        `json:"lease"`

	// Readers is the tasks that it may have reached.
	Readers []loop.Address `json:"readers,omitempty"`

	// Final says that those had all ended.
	Final bool `json:"final,omitempty"`

	// Unread is when it was let go of with nothing to take its place. A process from
	// before then was given no other, and so may still use it.
	Unread time.Time `json:"unread,omitzero"`

	// Resumable is the record to put back if a template reads the secret again.
	Resumable *record `json:"resumable,omitempty"`

	// Irrevocable marks a token that Vault will not revoke. It stays on record until it
	// ends, to revoke its leases with.
	Irrevocable bool `json:"irrevocable,omitempty"`
}

func discardKey(subject loop.Address, id string) string {
	return string(resource.Mark{Subject: subject, ID: id}.Discard())
}

// of returns the writes that record d for each of the leases that Vault still knows.
func (d discard) of(now time.Time, leases ...lease) (writes []store.Write) {
	for _, l := range leases {
		if d.Lease = l; l.tracked() && !l.ended(now) {
			writes = append(writes, store.Write{Key: discardKey(d.Subject, l.ID), Record: d})
		}
	}
	return writes
}

// withReplaced adds a lease to those that are yet to be discarded, if there is anything to revoke.
func withReplaced(replaced []lease, l lease, now time.Time) []lease {
	if !l.tracked() || l.ended(now) {
		return replaced
	}
	return append(slices.Clone(replaced), l)
}

// ownerOf returns the task that a login or a secret belongs to, or "" for a secret that tasks share.
func ownerOf(address loop.Address) loop.Address {
	if kind := address.Parts().Kind; kind == loginKind || kind == secretKind || kind == listKind {
		return address.Task()
	}
	return ""
}

func isLogin(address loop.Address) bool {
	return ownerOf(address) != "" && address.Parts().Kind == loginKind
}

// IsSecret reports whether an address is that of a read or a write.
func IsSecret(address loop.Address) bool {
	if ownerOf(address) != "" {
		return !isLogin(address)
	}
	return address.HasKind(secretKind)
}

// subject orders the moves of one address's credentials between its record and the discards.
type subject struct {
	mu     sync.Mutex
	inUse  bool // a node has loaded the record
	forget func()
}

func (v *Vault) lock(address loop.Address) *subject {
	for {
		found, _ := v.subjects.LoadOrStore(address, &subject{forget: func() { v.subjects.Delete(address) }})
		s := found.(*subject)
		s.mu.Lock()
		if current, _ := v.subjects.Load(address); current == s {
			return s
		}
		s.mu.Unlock()
	}
}

// Unlock forgets a subject that no node has.
func (s *subject) Unlock() {
	if !s.inUse {
		s.forget()
	}
	s.mu.Unlock()
}

// apply makes writes that change the discards.
func (v *Vault) apply(writes ...store.Write) error {
	if len(writes) == 0 {
		return nil
	}
	err := v.env.Store.Apply(writes...)
	for _, w := range writes {
		if err == nil && strings.HasPrefix(w.Key, resource.DiscardPrefix) {
			v.graph.Wake(discardsAddress, loop.Address(w.Key))
		}
	}
	return err
}

// get reads a record. Nothing can be revoked by a damaged one, so that counts as none.
func (v *Vault) get(key string, into any) (bool, error) {
	found, err := v.env.Store.Get(key, into)
	if errors.Is(err, store.ErrDamaged) {
		return false, nil
	}
	return found, err
}

// amend changes a discard, and reports false if it has been resumed meanwhile.
func (v *Vault) amend(d *discard, change func(*discard)) (bool, error) {
	defer v.lock(d.Subject).Unlock()
	key, next := discardKey(d.Subject, d.Lease.ID), discard{}
	if found, err := v.get(key, &next); !found {
		return false, err
	}
	change(&next)
	*d = next
	return true, v.env.Store.Put(key, next)
}

// resume takes back the lease of a secret that is read again, if there is one. The
// subject is locked.
func (v *Vault) resume(address loop.Address) (record, error) {
	keys, err := v.env.Store.Keys(discardKey(address, ""))
	for _, key := range keys {
		var d discard
		if _, err := v.get(key, &d); err != nil {
			return record{}, err
		}
		if r := d.Resumable; r != nil && d.Subject == address && !d.Lease.ended(v.env.Now()) {
			if ownerOf(address) != "" {
				if _, stands, err := v.callerFor(&d); err != nil {
					return record{}, err
				} else if !stands {
					continue // it was revoked with its token
				}
			}
			r.Lease = d.Lease
			return *r, v.apply(store.Write{Key: key}, store.Write{Key: resource.SourcePrefix + string(address), Record: r})
		}
	}
	return record{}, err
}

// release returns the writes that discard the leases in the record of a secret, and the
// record with them. One with no lease stays as it is.
func (v *Vault) release(r record, d discard) []store.Write {
	now, replaced := v.env.Now(), r.Replaced
	d.Readers, r.Replaced = r.Readers, nil
	writes, own := d.of(now, replaced...), store.Write{Key: resource.SourcePrefix + string(d.Subject)}
	switch {
	case r.Revoked:
	case r.Lease.tracked():
		if !d.Final {
			d.Resumable = &r
		}
		writes = append(writes, d.of(now, r.Lease)...)
	case replaced == nil:
		return nil
	default:
		own.Record = r
	}
	return append(writes, own)
}

// storedLogin is the record that an [resource.Output] has of a login.
type storedLogin struct {
	resource.Value
	Meta session `json:"meta,omitzero"`
}

// logOut returns the writes that discard the tokens of a login that has no node. Its
// record stays, as that names its file.
func (v *Vault) logOut(d discard) ([]store.Write, error) {
	var stored storedLogin
	key, now := resource.OutputPrefix+d.Subject, v.env.Now()
	if found, err := v.get(string(key), &stored); !found || stored.Meta.Token.ID == "" {
		return nil, err
	}
	writes := d.of(now, stored.Meta.Replaced...)
	if !stored.Meta.Revoked {
		writes = append(writes, d.of(now, stored.Meta.Token)...)
	}
	stored.Meta = session{}
	return append(writes, store.Write{Key: string(key), Record: stored}), nil
}

// Sweep sees to the record of a source that no node has claimed. It discards its leases,
// unless spare says so of a task that read them, and reports whether the record must stay.
func (v *Vault) Sweep(address loop.Address, spare func(task loop.Address) bool) (keep bool, err error) {
	if !IsSecret(address) {
		return false, nil
	}
	s := v.lock(address)
	defer s.Unlock()
	var r record
	if found, err := v.get(resource.SourcePrefix+string(address), &r); !found || s.inUse {
		return s.inUse, err
	}
	if task := ownerOf(address); r.Readers == nil && task != "" {
		r.Readers = []loop.Address{task}
	} else if r.Readers == nil {
		r.Readers = v.graph.Tasks()
	}
	if slices.ContainsFunc(r.Readers, spare) {
		return true, nil
	}
	return r.worthKeeping(v.env.Now()), v.apply(v.release(r, discard{Subject: address, Unread: v.env.Now()})...)
}

// EndRun returns the writes that discard every token and lease. It is for when no task
// runs and the loop has stopped. Call [Vault.Revoke] once they are stored. It spares
// those of the jobs that are outlived by an external service, which goes on using them.
func (v *Vault) EndRun(outlived map[string]bool) (writes []store.Write, _ error) {
	outputs, err := v.env.Store.Keys(resource.OutputPrefix)
	if err != nil {
		return nil, err
	}
	for _, key := range outputs {
		if address := loop.Address(strings.TrimPrefix(key, resource.OutputPrefix)); isLogin(address) && !outlived[address.Job()] {
			more, err := v.logOut(discard{Subject: address, Final: true})
			if writes = append(writes, more...); err != nil {
				return nil, err
			}
		}
	}
	sources, err := v.env.Store.Keys(resource.SourcePrefix)
	for _, key := range sources {
		var r record
		if address := loop.Address(strings.TrimPrefix(key, resource.SourcePrefix)); IsSecret(address) && !outlived[address.Job()] {
			if _, err := v.get(key, &r); err != nil {
				return nil, err
			}
			writes = append(writes, v.release(r, discard{Subject: address, Final: true})...)
		}
	}
	if err != nil {
		return nil, err
	}
	earlier, err := v.env.Store.Keys(resource.DiscardPrefix)
	for _, key := range earlier {
		var d discard
		if found, _ := v.get(key, &d); found && !d.Final && !outlived[d.Subject.Job()] { // one that cannot be read is revoked as it stands
			d.Final, d.Resumable = true, nil
			writes = append(writes, store.Write{Key: key, Record: d})
		}
	}
	return writes, err
}
