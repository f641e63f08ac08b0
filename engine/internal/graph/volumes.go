package graph

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/jobspec"
)

// mounted returns the folders of those of the operator's volumes that the jobs mount, and of
// those that they may write to.
func (h Host) mounted(jobs []*jobspec.Job) (all []string, writable taskdir.Writable) {
	for _, name := range slices.Sorted(maps.Keys(h.Volumes)) {
		source, _, _ := strings.Cut(name, "[") // less the index of per_alloc
		for _, job := range jobs {
			for _, group := range job.Groups {
				for _, t := range group.Tasks {
					for _, m := range t.VolumeMounts {
						if m.Source != name && m.Source != source {
							continue
						}
						if all = append(all, h.Volumes[name]); !m.ReadOnly {
							writable = append(writable, h.Volumes[name])
						}
					}
				}
			}
		}
	}
	return slices.Compact(all), slices.Compact(writable)
}

// checkVolumes returns the volumes that tasks may write to. It refuses one through which a task
// could change what the engine runs, or choose where the engine writes and what it mounts.
func (c *compiler) checkVolumes() (taskdir.Writable, error) {
	jobs := slices.Concat(c.jobs.List, c.launching.pinned)
	all, writable := c.config.Host.mounted(jobs)
	if len(writable) == 0 {
		return nil, nil
	}
	refuse := func(volume, path string) error {
		return fmt.Errorf("a task can write to the host volume %s, and so could replace %s; move one of them, or mount the volume read_only", volume, path)
	}
	trusted := slices.Concat(c.env.DenyRead, c.config.Trusted)
	for _, job := range jobs {
		trusted = append(trusted, job.Source.Paths()...)
	}
	for _, path := range trusted {
		if abs, err := filepath.Abs(path); err == nil && path != "" && path != "-" {
			if volume := writable.Holder(abs); volume != "" {
				return nil, refuse(volume, abs)
			}
		}
	}
	for _, folder := range slices.Concat(all, c.env.Host.Folders) {
		if volume := writable.Above(folder); volume != "" {
			return nil, refuse(volume, folder)
		}
	}
	return writable, nil
}
