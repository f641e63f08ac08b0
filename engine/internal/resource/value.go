package resource

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

// Version names one state of a value. Zero is none.
//
// What a task is given never repeats a version: content that goes from A to B
// and back to A has three. So a process that may have read B is owed an action
// even if a crash kept anyone from noting that it might have.
type Version uint64

// AbsentVersion is the version of an answer that says there is no such thing.
const AbsentVersion Version = 2

// Next returns a version that is new even if the record that held v was lost.
func (v Version) Next(now time.Time) Version {
	return max(v+1, Version(now.UnixMicro()))
}

// Time returns when a version from [Version.Next] came to be, or zero for none.
func (v Version) Time() time.Time {
	if v == 0 {
		return time.Time{}
	}
	return time.UnixMicro(int64(v)).UTC()
}

// VersionOf is the version of a source that keeps no record. It is stored only
// inside sealed records and never shown, as it could confirm a guessed secret.
func VersionOf(content []byte) Version {
	sum := sha256.Sum256(content)
	return Version(binary.BigEndian.Uint64(sum[:]) | 1)
}

// Value is the output of an input or a source.
type Value struct {
	Version Version `json:"version"`

	// Chain says why this version came to be.
	event.Chain

	Content

	// Outdated says that this is from the store, and has not yet been found to be
	// what the job and its inputs now call for.
	Outdated bool `json:"-"`

	// Revoked says that this credential was ended, as its tasks had. Its node gets a new
	// one when any of them is to start again.
	Revoked bool `json:"-"`

	// Remote says that this is another server's answer, which may have changed since.
	Remote bool `json:"-"`

	// Denied says that this was made from an answer that its server now refuses to give.
	// A task may go on with it, but not have its first start on it.
	Denied bool `json:"-"`

	// Unknown says that this stands in for an answer that was not asked for.
	Unknown bool `json:"-"`

	// Steady, if set, is the value less what restarts alone change in it. It is for a reader
	// that would itself be restarted, and so change the value again.
	Steady *Value `json:"-"`

	// Socket is set for what a task fetches from one. Its Marks are then those of what the
	// task's streams have, and neither they nor its end apply to its variables.
	Socket *Socket `json:"-"`

	Handover `json:"-"`
}

// Content is what a value holds.
type Content struct {
	Files  taskdir.Files     `json:"files,omitzero"`
	Env    map[string]string `json:"env,omitempty"`
	Answer query.Answer      `json:"answer,omitzero"`

	// Originals has the templates' sources that are in a tree, as they were before the task
	// could touch them, by task-relative path.
	Originals map[string][]byte `json:"originals,omitempty"`

	IssuedAt  time.Time `json:"issued_at,omitzero"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`

	Marks []Mark `json:"marks,omitempty"`

	// Credentials is what expires in a value that was built from others.
	Credentials []Credential `json:"credentials,omitempty"`
}

// Credential is one version of a value that expires, such as a token or a lease.
type Credential struct {
	Address   loop.Address `json:"address"`
	Version   Version      `json:"version,omitempty"`
	ExpiresAt time.Time    `json:"expires_at"`
}

// CredentialsOf lists what expires in a value: its parts, or else the value itself.
func CredentialsOf(in loop.Input[Value]) []Credential {
	v := in.Value
	if v == nil || (len(v.Credentials) == 0 && v.ExpiresAt.IsZero()) {
		return nil
	}
	if len(v.Credentials) == 0 {
		return []Credential{{in.Address, v.Version, v.ExpiresAt}}
	}
	parts := slices.Clone(v.Credentials)
	for i := range parts {
		// The whole ends with its first part, and its end moves when leases are renewed.
		if parts[i].ExpiresAt.Before(v.ExpiresAt) {
			parts[i].ExpiresAt = v.ExpiresAt
		}
	}
	return parts
}

// Expired reports whether the value is past its end.
func (c Content) Expired(now time.Time) bool {
	return !c.ExpiresAt.IsZero() && !now.Before(c.ExpiresAt)
}

// File returns the bytes of one of the value's files, or nil.
func (c Content) File(path string) []byte {
	for _, f := range c.Files.List {
		if f.Path == path {
			return f.Data
		}
	}
	return nil
}

// Role is how a value relates to the key or lease that a [Mark] names.
type Role string

// The roles.
const (
	Trusts Role = "trusts" // it holds the root
	Uses   Role = "uses"   // it was signed by the key, or came with the lease
)

// Mark travels with a value, through templates, to the tasks that are given it.
// Its subject, such as a signer, learns from them who holds what.
type Mark struct {
	Subject loop.Address `json:"subject"`
	Role    Role         `json:"role"`
	ID      string       `json:"id"`
}

// DiscardPrefix is where the store keeps the tokens and leases that await revocation.
const DiscardPrefix = "discard/"

// Discard returns the key of the lease that m names, once its subject has let go of it.
// That is also the address of the node that keeps it alive, whose [Value] says until when.
func (m Mark) Discard() loop.Address { return DiscardPrefix + m.Subject + "#" + loop.Address(m.ID) }

// MergeMarks returns the marks of a value that is built from two others. It uses
// what either uses, and trusts a root only if each that trusts the subject does.
func MergeMarks(a, b []Mark) []Mark {
	var merged []Mark
	add := func(from, other []Mark) {
		for _, m := range from {
			if !slices.Contains(merged, m) && (m.Role != Trusts || !lacks(other, m)) {
				merged = append(merged, m)
			}
		}
	}
	add(a, b)
	add(b, a)
	// A value that trusts none of a subject's roots must still be seen to lack them.
	for _, m := range slices.Concat(a, b) {
		if m.Role == Trusts && !slices.ContainsFunc(merged, m.sameRole) {
			merged = append(merged, Mark{Subject: m.Subject, Role: Trusts})
		}
	}
	return merged
}

// Between returns the marks of a process that was given one value, and has yet to be
// told of another. It may have read either, or any that came between them, so where their
// keys or leases differ it gets a mark with no ID, which stands for all of that subject.
func Between(given, current []Mark) []Mark {
	merged := MergeMarks(given, current)
	for _, m := range merged {
		anyOf := Mark{Subject: m.Subject, Role: Uses}
		if m.Role == Uses && slices.Contains(given, m) != slices.Contains(current, m) && !slices.Contains(merged, anyOf) {
			merged = append(merged, anyOf)
		}
	}
	return merged
}

// MayUse reports whether whoever holds marks may use a subject's key or lease id.
func MayUse(marks []Mark, subject loop.Address, id string) bool {
	return slices.Contains(marks, Mark{subject, Uses, id}) || slices.Contains(marks, Mark{Subject: subject, Role: Uses})
}

func (m Mark) sameRole(o Mark) bool { return m.Subject == o.Subject && m.Role == o.Role }

// lacks reports whether marks trust m's subject, but not the root that m names.
func lacks(marks []Mark, m Mark) bool {
	return slices.ContainsFunc(marks, m.sameRole) && !slices.Contains(marks, m)
}

// Earliest returns the earlier of two times, where zero is never.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

// Describer is an output with something to show in a status.
type Describer interface {
	Describe() Description
}

// Description is the part of an output that is safe to show.
type Description struct {
	IssuedAt  time.Time
	ExpiresAt time.Time

	// Step is where a rotation stands. While it is set, waiting is no fault.
	Step string

	// Outside says that another server renews it.
	Outside bool

	// Notes are what an operator should know, though nothing is amiss.
	Notes []string

	Socket *Socket
}

// Describe implements [Describer].
func (v *Value) Describe() Description {
	return Description{IssuedAt: v.IssuedAt, ExpiresAt: v.ExpiresAt, Socket: v.Socket}
}
