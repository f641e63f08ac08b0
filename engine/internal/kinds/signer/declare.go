package signer

import (
	"iter"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/jobspec"
)

// Needs returns what a block needs that names some signers: each of them once.
func Needs(names []string) []resource.Need {
	names = slices.Clone(names)
	slices.Sort(names)
	var needs []resource.Need
	for _, name := range slices.Compact(names) {
		needs = append(needs, resource.Need{Shared: Address(name)})
	}
	return needs
}

// Declared yields each signer of some jobs once, with the first job that has it.
func Declared(jobs []*jobspec.Job) iter.Seq2[*jobspec.Job, *jobspec.Signer] {
	return func(yield func(*jobspec.Job, *jobspec.Signer) bool) {
		seen := map[string]bool{}
		for _, job := range jobs {
			for _, spec := range job.Signers {
				if !seen[spec.Name] && !yield(job, spec) {
					return
				}
				seen[spec.Name] = true
			}
		}
	}
}

// Describe writes down the settings that a plan compares.
func Describe(s fields.Sheet, spec *jobspec.Signer) {
	s.Duration("ttl", spec.TTL)
	s.Duration("renew_after", spec.RenewAfter)
	s.Plain("key_type", string(spec.KeyType))
	s.Text("cert_file", spec.CertFile)
	s.Text("key_file", spec.KeyFile)
}
