package signer

import (
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/jobspec"
)

// CA is an outside signer: a server that signs our requests. It only speaks the server's
// protocol. Keys, sharing, back-off, renewal and the checking of what comes back are the
// same for all, and are an order's.
//
// Sign, Abandon, Advise and Revoke may wait on the network until ctx ends, and are called
// for many orders at once. For one order there is one call at a time, on one host.
type CA interface {
	// Info and Describe contact no one. Describe writes down the settings that a plan compares.
	Info() Info
	Describe(fields.Sheet)

	// Sign takes an order as far as it can. It is called with the same key, and with the
	// state that it last saved, until it has answered [Issued] with a chain that passes.
	//
	// An error is taken to count against the CA's limits, so the next call comes seconds
	// and then hours later. It comes sooner after one that is a [fault.ErrUnreachable] or
	// is marked [Free].
	Sign(ctx context.Context, o *Order) (Answer, error)

	// Abandon cleans up after an order that has a state, and that no one wants any more or
	// that has given its leaf. It is retried if it fails. Of the order it has only State and Save.
	Abandon(ctx context.Context, o *Order) error

	// Advise asks when a leaf should be replaced. It is called soon after Sign.
	Advise(ctx context.Context, l Leaf) (Advice, error)

	// Revoke succeeds also if the leaf is revoked already.
	Revoke(ctx context.Context, l Leaf) error
}

// PrivateCA is a [CA] that publishes its root, and signs for those who have logged in.
type PrivateCA interface {
	CA

	// Chain asks for the issuer that signs, and its issuers as far as the CA has them.
	Chain(ctx context.Context) ([]*x509.Certificate, error)

	// Login reads what a task signs with. If it has nothing usable, the result says why.
	Login(p *loop.Pass, t *resource.Task) (Login, *loop.Result)

	// LoginByHand returns the secret that signs for an operator, who may have a token.
	LoginByHand(token string) []byte
}

// Login is a credential for a [PrivateCA].
type Login struct {
	// Scope is the same for tasks that have the same rights, and so may share a leaf. It is
	// set even while Secret is not.
	Scope  string
	Secret []byte
}

// Assister is a [CA] whose orders need the help of every host that wants them, as when a
// load balancer picks the host that answers a challenge.
type Assister interface {
	// Assist helps with an order that another host works on, until ctx ends.
	Assist(ctx context.Context, state []byte)
}

// Info is what there is to know of a CA without asking it.
type Info struct {
	// ID changes when leaves from before will no longer do, as with a new directory.
	ID string

	// PerHost keeps orders out of the shared store, so that they go on while that is down.
	// It is for a CA that does not ration its leaves.
	PerHost bool

	// UsualLife is what a plan supposes a first leaf to be granted, if it asks for no ttl.
	UsualLife time.Duration

	// Notes are for the signer's status.
	Notes []string
}

// Order is a request on its way through a CA. CommonName, TTL, Server and Client are set
// only if the job wrote them.
type Order struct {
	Request

	// Login is the credential to sign with, for a CA that is a [PrivateCA].
	Login []byte

	// Replaces is the leaf that this one renews, if any. Routine says that nothing is
	// wrong with it but its age.
	Replaces *x509.Certificate
	Routine  bool

	// State is the CA's own, and nil for a new order. Save replaces it, sealed in the store,
	// so that a crash can resume the order. After an error from Save, do nothing more.
	State []byte
	Save  func(ctx context.Context, state []byte) error
}

// Leaf is a certificate that a CA has issued.
type Leaf struct {
	Chain []*x509.Certificate
	Key   crypto.Signer
	Login []byte // as in [Order]
}

// Advice is what a CA says of a leaf. The zero value leaves renewal to the life that was granted.
type Advice struct {
	// The leaf is renewed at some time from Start to End, or at once if End has passed,
	// which is how a CA tells of a leaf that it has revoked.
	Start time.Time `json:"start,omitzero"`
	End   time.Time `json:"end,omitzero"`

	// AskAgain is when to ask next. Zero is never.
	AskAgain time.Time `json:"ask_again,omitzero"`
}

// KeyTypeError is a refusal that names the type of key that the CA would sign for. Unless the
// job wrote a type, Sign is called again with such a key.
type KeyTypeError struct {
	Needs jobspec.KeyType
	Err   error
}

func (e KeyTypeError) Error() string { return e.Err.Error() }
func (e KeyTypeError) Unwrap() error { return e.Err }

// BadKeyError is a refusal of the key itself, as of one that the CA knows to be compromised.
// If the key was kept from an earlier leaf, Sign is called again with a new one and the same state.
type BadKeyError struct{ Err error }

func (e BadKeyError) Error() string { return e.Err.Error() }
func (e BadKeyError) Unwrap() error { return e.Err }

// Free marks an error that has cost nothing at the CA, such as a file that is missing. It
// is retried within seconds, and no back-off is stored.
func Free(err error) error {
	if err == nil {
		return nil
	}
	return freeError{err}
}

type freeError struct{ error }

func (e freeError) Unwrap() error { return e.error }

// IsFree reports whether an error is marked [Free].
func IsFree(err error) bool {
	_, free := errors.AsType[freeError](err)
	return free
}
