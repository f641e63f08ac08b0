package bundle

import (
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
)

func facts(v *resource.Value) (all []resource.Fact) {
	for _, f := range v.Files.List {
		roots, _ := pki.Decode(f.Data) // the node encoded it
		for _, root := range roots {
			all = append(all, resource.Fact{Name: "Root", Value: root.Subject.String()})
		}
	}
	return all
}
