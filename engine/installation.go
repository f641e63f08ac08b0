package engine

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/state/etcd"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// fleetSecretKey holds the secret of a host that shares a store, for a plan that is
// told neither the store nor its key.
const fleetSecretKey = "installation"

// withSecret returns the jobs of a report with each uuidv4 derived from the secret of
// the installation that local belongs to. Jobs that call none are returned as they are.
func (l Location) withSecret(jobs graph.Jobs, report Report, local *store.Store) (graph.Jobs, error) {
	if !report.set.UsesSecret() {
		return jobs, nil
	}
	secret, err := l.secret(local)
	if err != nil {
		return graph.Jobs{}, err
	}
	set, diags := report.set.WithSecret(secret)
	if diags.HasErrors() {
		return graph.Jobs{}, diags
	}
	jobs.List, jobs.Unkeyed = set.Jobs, jobs.List
	return jobs, nil
}

// secret returns the installation's secret. A host on its own has it from the random
// key inside its store. Hosts that share a store derive it from their common key file
// and prefix, so they agree on it without asking etcd, which may be down as they start.
func (l Location) secret(local *store.Store) ([]byte, error) {
	var stored []byte
	if _, err := local.Get(fleetSecretKey, &stored); err != nil && !errors.Is(err, store.ErrDamaged) {
		return nil, err
	}
	if l.Store == "" {
		if url, err := etcd.Follows(local); err != nil || url != "" && stored != nil {
			return stored, err
		}
		return []byte(local.Digest("installation", nil)), nil
	}
	_, key, err := l.etcd()
	if err != nil {
		return nil, err
	}
	// Each host may name other members of the cluster.
	_, members, _ := strings.Cut(l.Store, "://")
	_, prefix, _ := strings.Cut(members, "/")
	h := hmac.New(sha256.New, key[:])
	h.Write([]byte("installation " + strings.TrimSuffix(prefix, "/")))
	secret := h.Sum(nil)
	if !slices.Equal(secret, stored) {
		err = local.Put(fleetSecretKey, secret)
	}
	return secret, err
}
