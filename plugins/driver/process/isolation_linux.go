package process

import (
	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/cgroup"
)

// storedIsolation is what a record keeps of a task's view and limits, for its scripts.
type storedIsolation struct {
	SecretsDir rawPath       `json:"secrets_dir,omitempty"`
	Mounts     []storedMount `json:"mounts,omitempty"`
	Layout     *storedLayout `json:"layout,omitempty"`
	Cgroup     cgroup.Group  `json:"cgroup,omitempty"`
}

type storedMount struct {
	Source   rawPath `json:"source"`
	Target   rawPath `json:"target"`
	ReadOnly bool    `json:"read_only,omitempty"`
}

type storedLayout struct {
	Scratch []rawPath `json:"scratch,omitempty"`
	Copies  []rawPath `json:"copies,omitempty"`
}

func storeIsolation(spec driver.Task, p *program) storedIsolation {
	stored := storedIsolation{SecretsDir: rawPath(spec.SecretsDir), Cgroup: p.cgroup}
	for _, m := range spec.Mounts {
		stored.Mounts = append(stored.Mounts, storedMount{rawPath(m.Source), rawPath(m.Target), m.ReadOnly})
	}
	if l := p.layout; l != nil {
		stored.Layout = &storedLayout{convert[rawPath](l.Scratch), convert[rawPath](l.Copies)}
	}
	return stored
}

func (stored storedIsolation) addTo(spec *driver.Task) {
	spec.SecretsDir = string(stored.SecretsDir)
	for _, m := range stored.Mounts {
		spec.Mounts = append(spec.Mounts, driver.Mount{Source: string(m.Source), Target: string(m.Target), ReadOnly: m.ReadOnly})
	}
}

func (l *storedLayout) load() *Layout {
	if l == nil {
		return nil
	}
	return &Layout{Scratch: convert[string](l.Scratch), Copies: convert[string](l.Copies)}
}

func convert[To, From ~string](list []From) (converted []To) {
	for _, s := range list {
		converted = append(converted, To(s))
	}
	return converted
}
