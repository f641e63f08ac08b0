package taskdir

import "slices"

// Writable is the host's folders, as absolute paths, that tasks write to as volumes.
type Writable []string

// Holder returns the volume that a path is or leads into, or "". What it leads to from
// there is a task's choice.
func (v Writable) Holder(abs string) string {
	volume, _ := v.enter(abs)
	return volume
}

// Above is Holder for a folder whose own name must be safe. A task cannot replace the volume itself.
func (v Writable) Above(folder string) string {
	if volume, deeper := v.enter(folder); deeper {
		return volume
	}
	return ""
}

func (v Writable) enter(abs string) (volume string, deeper bool) {
	if len(v) == 0 {
		return "", false
	}
	walk := walker{scope: Scope{Volumes: v}.resolved()}
	_, _ = walk.resolve(abs) // it has come as far as the path exists
	if i := slices.Index(walk.scope.Volumes, walk.volume); i >= 0 {
		volume = v[i]
	}
	return volume, walk.deeper
}
