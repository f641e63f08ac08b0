package summary

import (
	"strconv"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/jobspec"
)

// AddLauncher adds a periodic or parameterized job, with the settings of its tasks by
// GROUP/TASK. Its launches have no summary, as no edit reaches them.
func (b *Builder) AddLauncher(address loop.Address, job *jobspec.Job, tasks map[string]*Settings) {
	s := b.Sheet(job)
	if p := job.Periodic; p != nil {
		s.Plain("periodic.crons", strings.Join(p.Crons, "; "))
		s.Plain("periodic.time_zone", p.Zone.String())
		s.Plain("periodic.enabled", strconv.FormatBool(p.Enabled))
		s.Flag("periodic.prohibit_overlap", p.ProhibitOverlap)
	}
	if p := job.Parameterized; p != nil {
		s.Plain("parameterized.meta_required", strings.Join(p.MetaRequired, ", "))
		s.Plain("parameterized.meta_optional", strings.Join(p.MetaOptional, ", "))
		s.Plain("parameterized.payload", p.Payload)
	}
	for _, group := range job.Groups {
		s.Number(group.Name+".count", group.Count)
	}
	for task, settings := range tasks {
		for name, field := range settings.Own.Set {
			s.Set[task+"."+name] = field
		}
		for i, input := range settings.inputs {
			for name, field := range input {
				s.Set[task+"/"+string(settings.declared[i])+"."+name] = field
			}
		}
	}
	b.AddShared(address, s)
}
