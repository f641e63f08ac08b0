package summary

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

func TestOnlyEditsAreWrittenAndOnlyLoadedJobsLoseSummaries(t *testing.T) {
	record := func(digest string) Record { return newRecord(map[string]fields.Set{"": {"f": {Digest: digest}}}) }
	loaded := func(job string) bool { return job != "other" }
	s, err := store.Open(new(store.Memory), store.Key{})
	must.NoError(t, err)
	writes, err := Set{
		"j/g.0/same": record("a"), "j/g.0/edited": record("a"), "j/g.0/gone": record("a"), "other/g.0/t": record("a"), "signer.ca": record("a"),
	}.Writes(s, loaded)
	must.NoError(t, err)
	must.NoError(t, s.Apply(writes...))

	writes, err = Set{"j/g.0/same": record("a"), "j/g.0/edited": record("b")}.Writes(s, loaded)
	must.NoError(t, err)
	must.Eq(t, []store.Write{{Key: "summary/j/g.0/edited", Record: record("b")}, {Key: "summary/j/g.0/gone"}}, writes)
}

func TestInstancesThatAreAlikeShareOneRecord(t *testing.T) {
	record := func(digest string) Record { return newRecord(map[string]fields.Set{"": {"f": {Digest: digest}}}) }
	s, err := store.Open(new(store.Memory), store.Key{})
	must.NoError(t, err)
	// save stores a digest for each instance that has one, and returns how many records it wrote whole.
	save := func(digests ...string) (whole int) {
		t.Helper()
		set := Set{}
		for i, digest := range digests {
			if digest != "" {
				set[loop.InstanceAddress("j", "g", i).TaskNamed("t")] = record(digest)
			}
		}
		writes, err := set.Writes(s, func(string) bool { return true })
		must.NoError(t, err)
		must.NoError(t, s.Apply(writes...))
		loaded, err := Load(s)
		must.NoError(t, err)
		must.MapEqFunc(t, set, loaded, Record.equal)
		again, err := set.Writes(s, func(string) bool { return true })
		must.NoError(t, err)
		must.SliceEmpty(t, again)
		for _, w := range writes {
			if r, _ := w.Record.(Record); r.Resources != nil {
				whole++
			}
		}
		return whole
	}

	must.NoError(t, s.Apply(store.Write{Key: "summary/j/g.2/t", Record: record("a")})) // as earlier releases store each
	must.Eq(t, 1, save("a", "a", "a"))
	must.Eq(t, 1, save("b", "b", "b"))
	must.Eq(t, 3, save("c", "b", "b"))
	must.Eq(t, 1, save("d", "d", "d"))
	must.Eq(t, 1, save("", "d", "d"))
}
