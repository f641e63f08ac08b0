// Package shared is the state that hosts may share: signers, issuer keys,
// variables, orders with outside signers, who holds which trust, services, and turns in a rolling restart.
// It owns the interface, and the implementation for a host on its own.
package shared

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

// The prefixes of the keys.
const (
	Signers   = "signers/"   // NAME
	Issuers   = "issuers/"   // ALGORITHM
	Variables = "variables/" // PATH
	Accounts  = "accounts/"  // with outside signers
	Orders    = "orders/"    // SIGNER/ID
	Claims    = "claims/"    // SIGNER/ID: the host that works on an order, ephemeral
	Reports   = "reports/"   // ADDRESS/NODE, ephemeral
	Progress  = "progress/"  // ADDRESS/NODE, ephemeral, and in view only where a node watches it
	Services  = "services/"  // NODE/ADDRESS, ephemeral
	Turns     = "turns/"     // JOB/GROUP/SLOT, ephemeral
	Clocks    = "clocks/"    // NODE, ephemeral
	Statuses  = "statuses/"  // NODE, ephemeral, and in no view but that host's
)

// MaxValue is the size of the largest value, and leaves room under etcd's limit.
const MaxValue = 1 << 20

// Durable reports whether a key outlasts the hosts, and so belongs in a backup.
func Durable(key string) bool {
	return slices.ContainsFunc([]string{Signers, Issuers, Variables, Accounts, Orders}, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

var (
	// ErrConflict says that a key changed since it was read. Read it and decide again.
	ErrConflict = errors.New("another writer came first")
	// ErrSyncing says that the store has not been reached yet, nor failed to be.
	ErrSyncing = errors.New("the shared store has not answered yet")
	// ErrInterrupted is part of a Health that has been bad for less than a lease, so
	// that other hosts may still count on this one.
	ErrInterrupted = errors.New("the shared store was lost a moment ago")
)

// Entry is a key and its value, which is JSON and not sealed.
type Entry struct {
	Key   string
	Value []byte

	// Revision changes with every write, and is 0 for a key that is absent.
	Revision int64

	// Err is set, in place of Value, if the entry is damaged.
	Err error
}

// Write replaces a key if it is still at Revision. A nil Value deletes it.
type Write struct {
	Key      string
	Value    []byte
	Revision int64

	// Ephemeral keys last only as long as this host is live.
	Ephemeral bool
}

// Check reports whether a store can take the write.
func (w Write) Check() error {
	if len(w.Value) > MaxValue {
		return fmt.Errorf("%s would be %d bytes, and the limit is %d", w.Key, len(w.Value), MaxValue)
	}
	return nil
}

// Store is a set of keys with compare-and-swap and watch. Reads come from a
// local view and never wait for a network.
type Store interface {
	Get(key string) Entry
	List(prefix string) []Entry

	// Watch replaces the prefixes whose changes wake the node at address. A
	// change of Health wakes them all.
	Watch(address loop.Address, prefixes ...string)

	// Swap makes a write, or returns ErrConflict. Either way the view is then at
	// least as new as the write that stands.
	Swap(ctx context.Context, w Write) error

	// Announce keeps an ephemeral key, which only this host writes, at a value.
	// It returns at once. A nil value withdraws the key.
	Announce(key string, value []byte)

	// Health is nil while the view is current and writes can succeed.
	Health() error
}

// SyncPoll is how soon a node looks again after [ErrSyncing]. It is short enough to keep
// that node's readers waiting for the answer.
const SyncPoll = 100 * time.Millisecond
