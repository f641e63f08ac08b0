package event

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func add(h *History, from, to int) {
	for i := from; i < to; i++ {
		h.Add(Record{Time: time.Unix(1, 0), Type: Renewed, Message: strconv.Itoa(i)})
	}
}

func wantRun(t *testing.T, entries []Entry, from, to int) {
	t.Helper()
	must.Len(t, to-from, entries)
	for i, e := range entries {
		must.Eq(t, strconv.Itoa(from+i), e.Message)
	}
}

func open(t *testing.T, dir string) *History {
	return OpenHistory(dir, func(err error) { t.Error("unexpected trouble:", err) })
}

func TestHistoryGoesOnPastATornTailAndAClockThatWasSetBack(t *testing.T) {
	dir := t.TempDir()
	h := open(t, dir)
	add(h, 0, 3000)
	must.NoError(t, h.Close())
	f, err := os.OpenFile(filepath.Join(dir, currentFile), os.O_APPEND|os.O_WRONLY, 0)
	must.NoError(t, err)
	_, err = f.WriteString(`{"id":99999999,"mess` + strings.Repeat("\x00", 20_000))
	must.NoError(t, errors.Join(err, f.Close()))

	h = open(t, dir)
	add(h, 3000, 3010)
	live, _ := h.After(0)
	wantRun(t, live, 0, 3010)
	must.NoError(t, h.Close())
	saved, err := ReadHistory(dir)
	must.NoError(t, err)
	wantRun(t, saved, 0, 3010)
}

func TestJournalKeepsTheLatestWithinItsLimit(t *testing.T) {
	j := &journal{dir: t.TempDir(), limit: 1000}
	for i := range 500 {
		must.NoError(t, j.append([]Entry{{int64(i + 1), Record{Message: strconv.Itoa(i)}}}))
	}
	entries, err := j.read()
	must.NoError(t, err)
	must.Between(t, 10, len(entries), 35)
	wantRun(t, entries, 500-len(entries), 500)
	must.Eq(t, 500, j.lastID())
}

func TestHistoryHoldsTheLatestWhileTheDiskTakesNoneAndSavesThemAfter(t *testing.T) {
	obstacle := filepath.Join(t.TempDir(), "file")
	must.NoError(t, os.WriteFile(obstacle, nil, 0o600))
	dir, trouble := filepath.Join(obstacle, "events"), make(chan error, 2)
	h := OpenHistory(dir, func(err error) { trouble <- err })
	defer h.Close()
	add(h, 0, maxUnsaved+5)
	must.Error(t, <-trouble)
	held, _ := h.After(0)
	wantRun(t, held, 5, maxUnsaved+5)

	must.NoError(t, os.Remove(obstacle))
	must.NoError(t, <-trouble)
	saved, err := ReadHistory(dir)
	must.NoError(t, err)
	wantRun(t, saved, 5, maxUnsaved+5)
}

func TestFollowerMissesAndRepeatsNothing(t *testing.T) {
	h := open(t, t.TempDir())
	defer h.Close()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		add(h, 0, 5*keepRecent)
		cancel()
	}()
	var got []Entry
	must.NoError(t, h.Follow(ctx, 0, func(entries []Entry) error {
		got = append(got, entries...)
		return nil
	}))
	wantRun(t, got, 0, 5*keepRecent)
}

func TestHugeEventIsCutShort(t *testing.T) {
	h := open(t, t.TempDir())
	defer h.Close()
	huge := strings.Repeat("é", 1<<20)
	h.Add(Record{Message: "x" + huge, Causes: append([]string{huge}, make([]string, 1000)...)})
	entries, _ := h.After(0)
	must.Less(t, 3*maxText, len(fmt.Sprint(entries)))
	must.StrHasSuffix(t, "é…", entries[0].Message)
}

func BenchmarkAdd(b *testing.B) {
	h := OpenHistory(b.TempDir(), func(error) {})
	defer h.Close()
	for b.Loop() {
		h.Add(Record{Time: time.Now(), Type: Signalled, Message: "signalled web/proxy with SIGHUP", Causes: []string{"certificate.server renewed"}})
	}
}
