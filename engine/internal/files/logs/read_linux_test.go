package logs

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/driver/tasklog"
	"github.com/reconcile/reconcile/plugins/logtime"
)

var everything = Options{Stdout: true, Stderr: true, Tail: -1}

// writeAt writes as a driver does, in small files.
func writeAt(t *testing.T, dir, stream string, second int64, text string) {
	w, err := tasklog.Open(driver.Logs{Dir: dir, MaxFiles: 100, MaxFileBytes: 24}, stream)
	must.NoError(t, err)
	_, err = w.WriteTimed([]byte(text), time.Unix(second, 0))
	must.NoError(t, err)
	must.NoError(t, w.Close())
}

func show(to io.Writer) func(Chunk) error {
	return func(c Chunk) error {
		_, err := fmt.Fprintf(to, "%s%s%d%s %s", c.Task, map[bool]string{false: ">", true: "!"}[c.Stderr], c.Time.Unix(),
			map[bool]string{true: "+"}[c.Midline], c.Text)
		return err
	}
}

func shown(t *testing.T, o Options, sources ...Source) string {
	var out strings.Builder
	must.NoError(t, Read(t.Context(), sources, o, show(&out)))
	return out.String()
}

func TestStreamsAndTasksComeInOrderOfTimeAndInWholeLines(t *testing.T) {
	a, b := Source{"a", t.TempDir()}, Source{"b", t.TempDir()}
	writeAt(t, a.Dir, stderrName, 1, "one\n")
	writeAt(t, a.Dir, stdoutName, 2, "two\nthree beg")
	writeAt(t, b.Dir, stdoutName, 3, "four\n")
	writeAt(t, a.Dir, stdoutName, 4, "an early\n")
	writeAt(t, a.Dir, stderrName, 5, "five\n")
	writeAt(t, a.Dir, stdoutName, 6, "in the next file\n")
	must.FileExists(t, a.Dir+"/stdout.1")
	const late = "a!5 five\na>6 in the next file\n"
	must.Eq(t, "a!1 one\na>2 two\nthree began early\nb>3 four\n"+late, shown(t, everything, a, b))

	o := everything
	o.Since = time.Unix(3, 0)
	must.Eq(t, "b>3 four\n"+late, shown(t, o, a, b))
	o.Since, o.Tail = time.Unix(1, 0), 1
	must.Eq(t, "b>3 four\n"+late, shown(t, o, a, b))
	o.Since = time.Unix(7, 0)
	must.Eq(t, "", shown(t, o, a, b))
}

func TestOutputWithNoRecordedTimeGetsTheEarliestThatItCanHave(t *testing.T) {
	a := Source{"a", t.TempDir()}
	add(t, a.Dir, "stderr.0", "old\n")
	must.NoError(t, os.Chtimes(a.Dir+"/stderr.0", time.Time{}, time.Unix(2, 0)))
	add(t, a.Dir, "stdout.0", "older\n")
	writeAt(t, a.Dir, stdoutName, 5, "new\n")
	must.Eq(t, "a!2 old\na>5 older\na>5 new\n", shown(t, everything, a))
	o := everything
	o.Since = time.Unix(3, 0)
	must.Eq(t, "a>5 older\na>5 new\n", shown(t, o, a))
}

func TestFollowingSeveralTasksShowsTheStartOfALineAtOnce(t *testing.T) {
	var out record
	a, b, o := Source{"a", t.TempDir()}, Source{"b", t.TempDir() + "/later"}, everything
	o.Follow, o.Since = true, time.Unix(2, 0)
	writeAt(t, a.Dir, stdoutName, 1, "early\n")
	writeAt(t, a.Dir, stdoutName, 2, "wait")
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() { result <- Read(ctx, []Source{a, b}, o, show(&out)) }()
	out.expect(t, "a>2 wait")
	writeAt(t, b.Dir, stderrName, 3, "oops\n")
	out.expect(t, "b!3 oops\n")
	writeAt(t, a.Dir, stdoutName, 4, "ed\n")
	out.expect(t, "a>4+ ed\n")
	cancel()
	must.NoError(t, <-result)
}

func FuzzTimesNeverChangeTheText(f *testing.F) {
	entry := func(offset int64) []byte {
		b := logtime.Entry{Offset: offset, Time: time.Unix(offset, 0)}.Encode()
		return b[:]
	}
	f.Add("a\nb\nc", slices.Concat(entry(2), entry(-1), entry(1<<62), entry(3), []byte("cut")))
	f.Add("a\nb\nc\n", slices.Concat(entry(0), entry(4), entry(1), entry(1)))
	f.Add(strings.Repeat("line\n", chunkSize/2), slices.Concat(entry(0), entry(chunkSize-1), entry(chunkSize+9)))
	f.Fuzz(func(t *testing.T, text string, times []byte) {
		dir := t.TempDir()
		add(t, dir, "stdout.0", text)
		add(t, dir, logtime.Name("stdout.0"), string(times))
		for _, since := range []time.Time{{}, time.Unix(3, 0)} {
			var out strings.Builder
			must.NoError(t, Read(t.Context(), []Source{{Dir: dir}}, Options{Stdout: true, Tail: -1, Since: since}, func(c Chunk) error {
				out.Write(c.Text)
				return nil
			}))
			must.True(t, out.String() == text || !since.IsZero() && strings.HasSuffix(text, out.String()))
		}
	})
}
