package shared

import (
	"bytes"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

func open(t *testing.T, local *store.Store, woken *[]loop.Address) *Embedded {
	s, err := OpenEmbedded(local, func(addresses ...loop.Address) { *woken = append(*woken, addresses...) })
	must.NoError(t, err)
	return s
}

func newLocal(t *testing.T) *store.Store {
	local, err := store.Open(&store.Memory{}, store.NewKey())
	must.NoError(t, err)
	return local
}

func TestSwapNeedsTheRevisionThatStands(t *testing.T) {
	s := open(t, newLocal(t), new([]loop.Address))
	must.NoError(t, s.Swap(t.Context(), Write{Key: "k", Value: []byte("1")}))
	must.ErrorIs(t, s.Swap(t.Context(), Write{Key: "k", Value: []byte("2")}), ErrConflict)
	first := s.Get("k").Revision
	must.NoError(t, s.Swap(t.Context(), Write{Key: "k", Revision: first}))
	must.Eq(t, Entry{Key: "k"}, s.Get("k"))

	// The same value again is not the same revision.
	must.NoError(t, s.Swap(t.Context(), Write{Key: "k", Value: []byte("1")}))
	must.ErrorIs(t, s.Swap(t.Context(), Write{Key: "k", Revision: first}), ErrConflict)
	must.ErrorContains(t, s.Swap(t.Context(), Write{Key: "large", Value: make([]byte, MaxValue+1)}), "the limit is")
}

func TestOnlyWhatIsNotEphemeralOutlastsARestart(t *testing.T) {
	local := newLocal(t)
	s := open(t, local, new([]loop.Address))
	must.NoError(t, s.Swap(t.Context(), Write{Key: "kept", Value: []byte("1")}))
	must.NoError(t, s.Swap(t.Context(), Write{Key: "turn", Value: []byte("2"), Ephemeral: true}))
	s.Announce("service", []byte("3"))
	s.Load([]Entry{{Key: "loaded", Value: []byte("4")}})
	must.SliceLen(t, 4, s.List(""))
	must.Eq(t, []Entry{{Key: "kept", Value: []byte("1"), Revision: 1}}, open(t, local, new([]loop.Address)).List(""))
}

func TestChangeWakesEachWatcherOfItsPrefixOnce(t *testing.T) {
	var woken []loop.Address
	s := open(t, newLocal(t), &woken)
	s.Watch("both", "a/", "a/b")
	s.Watch("moved", "a/")
	s.Watch("moved", "c/")
	s.Watch("left", "a/")
	s.Watch("left")
	s.Announce("a/b", []byte("1"))
	s.Announce("a/b", []byte("1"))
	must.Eq(t, []loop.Address{"both"}, woken)
	woken = nil
	s.WakeAll()
	must.Eq(t, []loop.Address{"both", "moved"}, woken)
}

func TestBackupHoldsTheDurableKeysAndOpensOnlyWithItsKey(t *testing.T) {
	snapshot, err := SnapshotOf([]Entry{{Key: Variables + "a", Value: []byte("canary")}, {Key: Services + "n/x", Err: store.ErrDamaged}})
	must.NoError(t, err)
	must.Eq(t, []string{Variables + "a"}, snapshot.Keys())
	_, err = SnapshotOf([]Entry{{Key: Signers + "a", Err: store.ErrDamaged}})
	must.ErrorIs(t, err, store.ErrDamaged)

	key := store.NewKey()
	file, err := snapshot.Seal(key)
	must.NoError(t, err)
	must.True(t, IsBackup(file))
	opened, err := OpenSnapshot(file, key)
	must.NoError(t, err)
	must.Eq(t, snapshot, opened)

	_, err = OpenSnapshot(file, store.NewKey())
	must.ErrorContains(t, err, "the key does not open it")
	_, err = OpenSnapshot(file[:len(file)/2], key)
	must.ErrorContains(t, err, "not a whole file")
	_, err = OpenSnapshot(bytes.Replace(file, []byte(`"format":1`), []byte(`"format":2`), 1), key)
	must.ErrorIs(t, err, store.ErrNewer)
}

func TestImportReplacesAValueOnlyWhenToldTo(t *testing.T) {
	snapshot := Snapshot{Values: map[string][]byte{"new": []byte("1"), "other": []byte("2"), "same": []byte("3")}}
	held := []Entry{{Key: "other", Value: []byte("0"), Revision: 7}, {Key: "same", Value: []byte("3"), Revision: 8}, {Key: "own", Value: []byte("4"), Revision: 9}}
	_, err := snapshot.Writes(held, false)
	must.ErrorIs(t, err, ErrDiffers)
	writes, err := snapshot.Writes(held, true)
	must.NoError(t, err)
	must.Eq(t, []Write{{Key: "new", Value: []byte("1")}, {Key: "other", Value: []byte("2"), Revision: 7}}, writes)
}
