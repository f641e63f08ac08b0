package inspect

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/files/watch"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/host"
)

func TestEditIsReportedOnlyOnceItsFilesHaveComeToRest(t *testing.T) {
	dir := t.TempDir()
	// The test gives the notices itself, so that they keep to its clock.
	watcher, err := watch.New(hclog.NewNullLogger(), func(string) {})
	must.NoError(t, err)
	must.NoError(t, watcher.Close())
	synctest.Test(t, func(t *testing.T) {
		w := &EditWatcher{given: []string{dir}, watcher: watcher, changed: make(chan struct{}, 1)}
		keepWriting := func(name string) {
			for i := range 20 {
				must.NoError(t, os.WriteFile(filepath.Join(dir, name), fmt.Append(nil, i), 0o600))
				w.MarkDirty()
				time.Sleep(quietTime * 7 / 11)
			}
		}
		w.BeforeLoad()(&Loaded{})
		edited := make(chan bool, 1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		go func() { edited <- w.AwaitEdit(ctx) }()

		keepWriting("run.log")
		time.Sleep(time.Minute)
		keepWriting("job.hcl")
		must.Eq(t, 0, len(edited))
		keepWriting("run.log")
		must.Eq(t, 1, len(edited))
		must.True(t, <-edited)
	})
}

func TestWatchFollowsAllThatFunctionsLookAt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ expression, write, remove string }{
		"a file inside a call":       {`trimspace(file("conf/a.txt"))`, "conf/a.txt", ""},
		"filebase64":                 {`filebase64("conf/a.txt")`, "", "conf/a.txt"},
		"a file that broke the load": {`file("new/b.txt")`, "new/b.txt", ""},
		"a file that was tried":      {`try(file("b.txt"), "")`, "b.txt", ""},
		"a file of an instance":      {`try(file("${NOMAD_ALLOC_INDEX}.txt"), "")`, "0.txt", ""},
		"fileexists, coming":         {`fileexists("b.txt")`, "b.txt", ""},
		"fileexists, going":          {`fileexists("conf/a.txt")`, "", "conf/a.txt"},
		"fileset":                    {`length(fileset("conf", "*.txt"))`, "conf/b.txt", ""},
		"fileset of no folder":       {`length(fileset("new", "*.txt"))`, "new/b.txt", ""},
		"fileset one level down":     {`length(fileset(".", "*/*.txt"))`, "conf/b.txt", ""},
		"fileset at any depth":       {`length(fileset(".", "**/*.txt"))`, "conf/deep/er/b.txt", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			job := "job \"j\" {\ntask \"t\" {\ndriver = \"raw_exec\"\nenv { A = " + c.expression + " }\n}\n}\n"
			dir := t.TempDir()
			must.NoError(t, os.CopyFS(dir, fstest.MapFS{"job.hcl": {Data: []byte(job)}, "conf/a.txt": {Data: []byte("one")}, "conf/deep/x": {}}))
			at := func(name string) string { return filepath.Join(dir, name) }
			paths := []string{at("job.hcl")}
			w, err := NewEditWatcher(hclog.NewNullLogger(), paths)
			must.NoError(t, err)
			defer w.watcher.Close()
			loaded := w.BeforeLoad()
			loaded(Load(t.Context(), paths, jobspec.Options{}, host.Config{}, Checks{AllowUnknownDrivers: true}))

			must.NoError(t, os.WriteFile(at("conf/run.log"), nil, 0o600))
			files, answers := w.look()
			must.Eq(t, w.loaded, files)
			must.MapEmpty(t, answers)

			<-w.changed // only the file system's notice can end the wait now
			if c.remove != "" {
				must.NoError(t, os.Remove(at(c.remove)))
			} else {
				must.NoError(t, os.MkdirAll(filepath.Dir(at(c.write)), 0o700))
				must.NoError(t, os.WriteFile(at(c.write), []byte("two"), 0o600))
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			must.True(t, w.AwaitEdit(ctx))
		})
	}
}
