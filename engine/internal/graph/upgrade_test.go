package graph

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/jobspec"
)

func TestJobOfTheFirstReleaseKeepsItsUUIDsUntilAnEditOrTheEndOfTheRun(t *testing.T) {
	job := func(name string) string {
		return fmt.Sprintf("job %q {\ntask \"t\" {\ndriver = \"d\"\nenv { KEY = uuidv4() }\n}\n}\n", name)
	}
	// kept applies a file as a new engine would, and reports whether its UUIDs are unkeyed.
	kept := func(t *testing.T, old *Graph, src string) bool {
		set, _ := jobspec.Load([]string{"-"}, jobspec.Options{Stdin: strings.NewReader(src)})
		keyed, diags := set.WithSecret([]byte("secret"))
		must.False(t, diags.HasErrors())
		jobs, err := Jobs{List: set.Jobs}.WithKeyedUUIDs(keyed.Jobs, old.env.Store)
		must.NoError(t, err)
		g := New(old.env, old.config)
		must.NoError(t, g.Restore(t.Context()))
		must.NoError(t, g.Apply(jobs, true, nil))
		unkeyed := jobs.List[0] == set.Jobs[0]
		for i, job := range jobs.List {
			must.True(t, job == map[bool]*jobspec.Set{true: set, false: keyed}[unkeyed].Jobs[i])
		}
		return unkeyed
	}
	released := func(t *testing.T, ended bool) *Graph {
		g := idleGraph(t)
		apply(t, g, job("a"))
		must.NoError(t, g.env.Store.Put(runKey, runRecord{Number: 1, Ended: ended}))
		return g
	}

	t.Run("through restarts, until an edit", func(t *testing.T) {
		g := released(t, false)
		must.True(t, kept(t, g, job("a")))
		must.True(t, kept(t, g, job("a")))
		must.False(t, kept(t, g, job("a")+"# edited\n"))
		must.False(t, kept(t, g, job("a")))
	})
	t.Run("until the run ends", func(t *testing.T) {
		g := released(t, false)
		must.True(t, kept(t, g, job("a")))
		var run runRecord
		_, err := g.env.Store.Get(runKey, &run)
		must.NoError(t, err)
		run.Ended = true
		must.NoError(t, g.env.Store.Put(runKey, run))
		must.False(t, kept(t, g, job("a")))
		must.False(t, kept(t, g, job("a")))
	})
	t.Run("with all the jobs of its file", func(t *testing.T) {
		must.True(t, kept(t, released(t, false), job("new")+job("a")))
	})
	t.Run("and no other job does", func(t *testing.T) {
		must.False(t, kept(t, released(t, false), job("new")))
		must.False(t, kept(t, released(t, true), job("a")))
		g := idleGraph(t)
		must.False(t, kept(t, g, job("a")))
		must.False(t, kept(t, g, job("a")))
	})
}
