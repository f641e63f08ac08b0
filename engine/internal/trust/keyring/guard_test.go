package keyring

import (
	"errors"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// revokeAndSnapshot has a host revoke key1 and its successor, and returns snapshots
// from each stage of that.
func revokeAndSnapshot(f *fleet, h *host) []func() {
	snapshots := []func(){f.snapshot()}
	for _, revoke := range []bool{false, true} {
		must.NoError(f.t, h.Rotate(revoke))
		f.settle()
		snapshots = append(snapshots, f.snapshot())
	}
	f.pass(time.Minute)
	must.Eq(f.t, []string{"key3"}, ids(f.ring()))
	return snapshots
}

func TestNoSnapshotBringsBackARevokedKey(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		hosts := f.start(0, 0)
		snapshots := revokeAndSnapshot(f, hosts[0])
		want, second := f.ring(), hosts[1]
		f.stop(hosts[0])
		for _, putBack := range snapshots {
			f.stop(second)
			putBack()
			second = f.boot("h1", 0, second.file)
			seen, err := Decode(second.guard.List(shared.Signers)[0])
			must.NoError(t, err)
			must.Eq(t, want, seen)

			f.settle()
			must.Eq(t, want, f.ring())
			must.Eq(t, 1, second.told)
		}
		must.StrNotContains(t, string(second.file), "cHJpdmF0ZS") // "private", as JSON has bytes
	})
}

func TestHostsThatSawDifferentPartsOfARevocationAgreeOnItsEnd(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		hosts := f.start(0, 0)
		putBack := f.snapshot()
		must.NoError(t, hosts[0].Rotate(true))
		f.settle()
		f.stop(hosts[0])
		f.pass(time.Minute)
		putBack()
		f.hosts = nil
		f.boot("h0", 0, hosts[0].file)
		f.boot("h1", 0, hosts[1].file)
		f.boot("h2", 0, nil)
		f.settle()
		for _, h := range f.hosts {
			must.Eq(t, []string{"key2"}, ids(h.ring))
		}
	})
}

func TestRevocationOutlastsAChangeOfTheKeyFile(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		h := f.start(0)[0]
		revokeAndSnapshot(f, h)[1]()
		f.stop(h)
		other := f.boot("h0", 0, nil)
		other.guard.sealer, _ = store.NewSealer(store.NewKey())
		must.NoError(t, other.guard.Load(h.file))
		f.settle()
		must.Eq(t, []string{"key4"}, ids(f.ring()))
	})
}

func TestRingThatIsMadeAfreshStillBansWhatWasRevoked(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		gone := f.snapshot()
		revokeAndSnapshot(f, f.start(0)[0])
		gone()
		f.settle()
		must.SliceContainsAll(t, []string{"key1", "key2"}, f.ring().Banned)
	})
}

func TestRevocationThatCannotBeRememberedIsAnErrorUntilItIs(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		h := f.start(0)[0]
		must.Nil(t, h.file)
		save, full := h.guard.Save, errors.New("disk full")
		h.guard.Save = func([]byte) error { return full }
		revokeAndSnapshot(f, h)
		must.ErrorIs(t, h.result.Err, full)
		h.guard.Save = save
		f.settle()
		must.NoError(t, h.result.Err)
		must.StrContains(t, string(h.file), "key1")
	})
}
