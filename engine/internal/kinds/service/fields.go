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
	}
}
