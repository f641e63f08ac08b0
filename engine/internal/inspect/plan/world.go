package plan

import (
	"context"
	"crypto"
	"crypto/x509"
	"time"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/kinds/check"
	"github.com/reconcile/reconcile/engine/internal/kinds/confirm"
	"github.com/reconcile/reconcile/engine/internal/kinds/spiffe"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/sources/consul"
	"github.com/reconcile/reconcile/engine/internal/sources/vault"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
)

// offline is the Vault, the Consul, the prober and the sockets of a plan. It asks no one.
type offline struct{}

func (offline) Do(context.Context, vault.Request) (vault.Reply, error) {
	return vault.Reply{}, resource.ErrNotAsked
}
func (offline) Address() string { return "" }
func (offline) CloseIdle()      {}

func (offline) Watch(_ context.Context, _ *loop.Pass, w consul.Watch) {
	w.Report(query.Answer{}, 0, resource.ErrNotAsked)
}

func (offline) Probe(context.Context, check.Probe) check.Outcome {
	return check.Outcome{Final: true}
}

func (offline) Leaf(context.Context, confirm.Target) (*x509.Certificate, error) {
	return nil, resource.ErrNotAsked
}

func (offline) Listen(*spiffe.Endpoint, *resource.Task) (spiffe.Listener, error) {
	return offline{}, nil
}
func (offline) Ensure(*resource.Task) (bool, error) { return false, nil }
func (offline) Close()                              {}
func (offline) Runs(int) bool                       { return false }

func (offline) Fetch(context.Context, spiffe.BundleEndpoint) ([]byte, error) {
	return nil, resource.ErrNotAsked
}

func (offline) Download(context.Context, *loop.Pass, func(context.Context, func())) error {
	return resource.ErrNotAsked
}
func (offline) Place(context.Context, taskdir.Dir, taskdir.Tree) error { return nil }
func (offline) RemoveAll(string) error                                 { return nil }

// succeed is the [resource.Exec] of a plan. It runs nothing.
func succeed(context.Context, string, driver.Task, driver.Command) (driver.RunResult, error) {
	return driver.RunResult{}, nil
}

// noWait is the pacing of a plan. It leaves out the waits that change when something
// happens but not whether, and supposes that every task comes up well.
type noWait struct{}

func (noWait) Holds(_, _ time.Time) bool { return false }
func (noWait) Awaits() bool              { return false }

// cheapKeys makes one key of each type and hands it out again. Nothing is signed
// for real, and what tells keys apart is their certificates and IDs.
func cheapKeys() func(jobspec.KeyType) (crypto.Signer, error) {
	keys := map[jobspec.KeyType]crypto.Signer{}
	return func(kind jobspec.KeyType) (_ crypto.Signer, err error) {
		if kind != jobspec.RSA2048 { // which RS256 tokens need
			kind = jobspec.ECDSAP256
		}
		if keys[kind] == nil {
			keys[kind], err = pki.NewKey(kind)
		}
		return keys[kind], err
	}
}
