package engine

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/watch"
)

func TestEditIsReportedOnlyOnceItsFilesHaveComeToRest(t *testing.T) {
	dir := t.TempDir()
	// The test gives the notices itself, so that they keep to its clock.
	watcher, err := watch.New(hclog.NewNullLogger(), func(string) {})
	must.NoError(t, err)
	must.NoError(t, watcher.Close())
	synctest.Test(t, func(t *testing.T) {
		w := &editWatcher{given: []string{dir}, watcher: watcher, changed: make(chan struct{}, 1)}
		keepWriting := func(name string) {
			for i := range 20 {
				must.NoError(t, os.WriteFile(filepath.Join(dir, name), fmt.Append(nil, i), 0o600))
				w.doubt()
				time.Sleep(quietTime * 7 / 11)
			}
		}
		w.beforeLoad()(Report{})
		edited := make(chan bool, 1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		go func() { edited <- w.awaitEdit(ctx) }()

		keepWriting("run.log")
		time.Sleep(time.Minute)
		keepWriting("job.hcl")
		must.Eq(t, 0, len(edited))
		keepWriting("run.log")
		must.Eq(t, 1, len(edited))
		must.True(t, <-edited)
	})
}
