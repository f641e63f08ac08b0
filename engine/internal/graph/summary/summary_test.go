package summary

import (
	"testing"

	"github.com/shoenig/test/must"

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
