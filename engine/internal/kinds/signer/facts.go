package signer

import "github.com/reconcile/reconcile/engine/internal/resource"

// Facts implements [resource.Public].
func (a *Authority) Facts() (all []resource.Fact) {
	for _, root := range a.roots {
		all = append(all, resource.Fact{Name: "Trusted root", Value: root.Subject.String()})
	}
	return all
}
