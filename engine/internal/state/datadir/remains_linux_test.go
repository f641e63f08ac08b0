package datadir

import (
	"os"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

func TestOnlyAJobsOldLaunchesAreDiscarded(t *testing.T) {
	dir := t.TempDir()
	const old, kept, hasVolume = "j@periodic-1/g.0/t", "j@periodic-2/g.0/t", "j@periodic-3/g.0/t"
	staying := []loop.Address{kept, hasVolume, "j/g.0/t", "j@home/g.0/t", "j@home@periodic-1/g.0/t", "jj@periodic-1/g.0/t"}
	for _, address := range append(staying, old) {
		must.NoError(t, os.MkdirAll(Task(dir, address), 0o700))
	}
	err := DiscardLaunches(dir, "j", map[string]string{"db": Task(dir, hasVolume)}, func(launch string) bool { return launch == "periodic-2" })
	must.ErrorContains(t, err, "kept j@periodic-3: the host volume db is in it")
	must.DirNotExists(t, Task(dir, "j@periodic-1"))
	for _, address := range staying {
		must.DirExists(t, Task(dir, address))
	}
}
