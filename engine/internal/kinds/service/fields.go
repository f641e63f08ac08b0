package service

import (
	"fmt"

	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/jobspec"
)

// Describe writes down the settings of a task's services, which a plan shows as the task's.
func Describe(s fields.Sheet, t *jobspec.Task) {
	for i, spec := range t.Services {
		at := fmt.Sprintf("service[%d].", i)
		s.Text(at+"name", spec.Name)
		s.Text(at+"port", spec.Port)
		s.Text(at+"address", spec.Address)
		s.Arguments(at+"tags", spec.Tags)
		if spec.Consul == nil {
			s.Plain(at+"provider", "nomad")
		} else {
			describeConsul(s, at, spec.Consul)
		}
	}
}

func describeConsul(s fields.Sheet, at string, c *jobspec.ConsulService) {
	for key, value := range c.Meta {
		s.Opaque(at+"meta."+key, value, key)
	}
	for name, a := range c.TaggedAddresses {
		s.Text(at+"tagged_addresses."+name, a.Host)
		s.Number(at+"tagged_addresses."+name+".port", a.Port)
	}
	s.Flag(at+"enable_tag_override", c.EnableTagOverride)
	if c.PassingWeight != 1 || c.WarningWeight != 1 {
		s.Plain(at+"weights", fmt.Sprintf("passing %d, warning %d", c.PassingWeight, c.WarningWeight))
	}
}
