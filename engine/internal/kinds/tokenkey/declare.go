package tokenkey

import (
	"maps"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

// SVIDAlgorithm is that of the issuer which signs JWT-SVIDs.
const SVIDAlgorithm = jobspec.ES256

// UsedBy reports whether a task is given tokens.
func UsedBy(t *jobspec.Task) bool {
	return len(t.Identities)+len(jobspec.Blocks[jobspec.SPIFFE](t)) > 0
}

// Nodes returns an issuer for each algorithm that the jobs use, and no other, as RSA keys
// are slow to make. It retires the stored keys of the rest.
func Nodes(env *resource.Env, jobs []*jobspec.Job, keyTTL time.Duration) (specs []loop.Spec) {
	longest := map[jobspec.Algorithm]time.Duration{}
	for _, job := range jobs {
		for _, group := range job.Groups {
			for _, t := range group.Tasks {
				for _, id := range t.Identities {
					longest[id.Algorithm] = max(longest[id.Algorithm], id.TTL)
				}
				for _, s := range jobspec.Blocks[jobspec.SPIFFE](t) {
					longest[SVIDAlgorithm] = max(longest[SVIDAlgorithm], s.JWTTTL)
				}
			}
		}
	}
	for _, alg := range slices.Sorted(maps.Keys(longest)) {
		specs = append(specs, New(env, alg, keyTTL, longest[alg]))
	}
	for _, alg := range Stored(env.Shared) {
		if longest[alg] == 0 {
			specs = append(specs, Retire(env, alg))
		}
	}
	return specs
}
