package e2e

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

// A release that raises the store's format adds a folder with this flag. The folders
// that exist are never written again.
var keepStore = flag.String("keep-store", "", "write this build's store to testdata/stores/`NAME`")

// keptFiles are the files of the job in testdata/stores, all of which come from the store.
var keptFiles = []string{
	"secrets/nomad_token", "secrets/value", "secrets/c/combined.pem", "secrets/c/ca.crt", "secrets/c/keystore.p12", "local/roots.crt",
}

func storedJob(t *testing.T) *site {
	s := newSite(t)
	job, err := os.ReadFile("testdata/stores/job.hcl")
	must.NoError(t, err)
	s.write("job.hcl", string(job))
	return s
}

func TestStoreOfEachReleaseOpensWhole(t *testing.T) {
	t.Parallel()
	if *keepStore != "" {
		writeStoreFixture(t, filepath.Join("testdata/stores", *keepStore))
	}
	stores, err := filepath.Glob("testdata/stores/*/store.db")
	must.NoError(t, err)
	must.SliceNotEmpty(t, stores)
	for _, store := range stores {
		dir, err := filepath.Abs(filepath.Dir(store))
		must.NoError(t, err)
		t.Run(filepath.Base(dir), func(t *testing.T) {
			s := storedJob(t)
			for _, name := range []string{"store.db", "key"} {
				s.write(".reconcile/"+name, s.read(filepath.Join(dir, name)))
			}
			must.StrContains(t, s.do("var", "get", "app/db"), "hunter2")
			r := s.start("run", "job.hcl")
			s.awaitState(theTask, api.Running)
			for _, name := range keptFiles {
				want := s.read(filepath.Join(dir, filepath.Base(name)))
				must.True(t, want != "" && want == s.read(s.taskPath(theTask, name)), must.Sprint(name, " is not what was stored"))
			}
			must.Eq(t, 0, r.interrupt())
			must.StrNotContains(t, r.output(), "damaged")
		})
	}
}

// writeStoreFixture keeps a store as a crash leaves it: with a process on record,
// and a rotation under way.
func writeStoreFixture(t *testing.T, dir string) {
	must.NoError(t, os.Mkdir(dir, 0o755))
	s := storedJob(t)
	s.do("var", "put", "app/db", "password=hunter2")
	r := s.start("run", "job.hcl")
	s.awaitState(theTask, api.Running)
	s.do("rotate", "signer.lasting")
	s.await("signer.lasting", "is in its grace time", func(r api.Resource) bool { return strings.Contains(r.Step, "grace") })
	r.kill()

	paths := []string{s.path(".reconcile/store.db"), s.path(".reconcile/key")}
	for _, name := range keptFiles {
		paths = append(paths, s.taskPath(theTask, name))
	}
	for _, path := range paths {
		must.NoError(t, os.WriteFile(filepath.Join(dir, filepath.Base(path)), []byte(s.read(path)), 0o644))
	}
}
