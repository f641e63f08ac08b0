package artifact

import (
	"errors"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

func TestWhenAServerIsAskedAgain(t *testing.T) {
	checked := time.Unix(1e9, 0)
	for name, c := range map[string]struct {
		pinned   bool
		etag     string
		run      uint64
		launched time.Time
		asks     bool
	}{
		"a service, in the same run":      {etag: "1", run: 2},
		"a new run":                       {run: 1, asks: true},
		"a checksum":                      {pinned: true, etag: "1", run: 1, launched: checked.Add(time.Hour)},
		"a launch before the last answer": {etag: "1", run: 2, launched: checked.Add(-time.Second)},
		"a later launch":                  {etag: "1", run: 2, launched: checked.Add(time.Second), asks: true},
		"a server that will send it all":  {run: 2, launched: checked.Add(time.Second), asks: true},
	} {
		d, record := &download{cache: &Cache{env: &resource.Env{Run: 2}}, lastLaunch: c.launched}, &cached{Run: c.run, CheckedAt: checked}
		if record.Validator.ETag = c.etag; c.pinned {
			d.spec.Checksum = jobspec.Checksum{Algorithm: "md5", Hex: "00"}
		}
		must.Eq(t, c.asks, !d.isCurrent(record), must.Sprint(name))
	}
}

func TestRetriesSpareTheServer(t *testing.T) {
	down := errors.New("down")
	must.Eq(t, 15*time.Second, retryDelay(1000, 0, 0, down))
	must.Eq(t, time.Minute, retryDelay(0, 0, time.Minute, down))
	must.Eq(t, 10*time.Minute, retryDelay(1000, 1<<30, 0, down))
	must.Eq(t, time.Hour, retryDelay(1000, 10, 0, event.ChecksumMismatch.Wrap(down)))
}

func TestACrashLoopDoesNotMultiplyDownloads(t *testing.T) {
	for digest, most := range map[string]int{"": 16, "of a copy": 70} {
		record, now, transfers := &cached{}, time.Unix(1e9, 0), 0
		record.Digest = digest
		for range 3600 {
			if now = now.Add(time.Second); record.rest(now) <= 0 {
				record.countTransfer(now)
				transfers++
			}
		}
		must.Between(t, most-6, transfers, most)
		must.LessEq(t, record.longestRest(), record.rest(now.Add(-time.Minute)), must.Sprint("the clock was set back"))

		now = now.Add(time.Hour)
		record.countTransfer(now)
		must.Zero(t, record.rest(now))
	}
}
