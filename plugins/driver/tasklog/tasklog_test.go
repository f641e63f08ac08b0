//go:build unix

package tasklog_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/driver/tasklog"
	"github.com/reconcile/reconcile/plugins/logtime"
)

func write(t *testing.T, logs driver.Logs, text string) {
	t.Helper()
	w, err := tasklog.Open(logs, tasklog.Stdout)
	must.NoError(t, err)
	n, err := io.WriteString(w, text)
	must.NoError(t, err)
	must.Eq(t, len(text), n)
	must.NoError(t, w.Close())
}

func contents(t *testing.T, dir string) map[string]string {
	entries, err := os.ReadDir(dir)
	must.NoError(t, err)
	files := make(map[string]string)
	for _, entry := range entries {
		if entry.Type().IsRegular() && !strings.HasSuffix(entry.Name(), ".times") {
			data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			must.NoError(t, err)
			files[entry.Name()] = string(data)
		}
	}
	return files
}

func TestFilesAreBoundedAndCarryOnAcrossStarts(t *testing.T) {
	logs := driver.Logs{Dir: filepath.Join(t.TempDir(), "logs", "task"), MaxFiles: 2, MaxFileBytes: 4}
	write(t, logs, "abcdef")
	write(t, logs, "gh")
	must.Eq(t, map[string]string{"stdout.0": "abcd", "stdout.1": "efgh"}, contents(t, logs.Dir))
	write(t, logs, "0000111122223333444455556666777788889")
	write(t, logs, "9")
	must.Eq(t, map[string]string{"stdout.10": "8888", "stdout.11": "99"}, contents(t, logs.Dir))
}

func TestNoDirDiscards(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, driver.Logs{}, "text")
	must.MapEmpty(t, contents(t, "."))
}

func TestWhatATaskPlantsReachesNothing(t *testing.T) {
	for name, plant := range map[string]func(outside, dir string) error{
		"symlink":   func(outside, dir string) error { return os.Symlink(outside+"/stdout.0", dir+"/stdout.0") },
		"hard link": func(outside, dir string) error { return os.Link(outside+"/stdout.0", dir+"/stdout.0") },
		"FIFO":      func(_, dir string) error { return unix.Mkfifo(dir+"/stdout.0", 0o600) },
		"symlink for the folder": func(outside, dir string) error {
			must.NoError(t, os.Remove(dir))
			return os.Symlink(outside, dir)
		},
		"FIFO for the folder": func(_, dir string) error {
			must.NoError(t, os.Remove(dir))
			return unix.Mkfifo(dir, 0o600)
		},
	} {
		t.Run(name, func(t *testing.T) {
			outside, dir := t.TempDir(), t.TempDir()
			must.NoError(t, os.WriteFile(outside+"/stdout.0", []byte("canary"), 0o600))
			must.NoError(t, plant(outside, dir))
			write(t, driver.Logs{Dir: dir}, "text")
			must.Eq(t, map[string]string{"stdout.0": "canary"}, contents(t, outside))
			must.MapContainsValue(t, contents(t, dir), "text")
		})
	}
}

// Each write is by a new writer, as after a crash of the driver.
func TestFilesEndBetweenLinesHoweverThoseAreWritten(t *testing.T) {
	const limit = 400
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		longest := []int{limit / 8, limit}[seed%2]
		var text strings.Builder
		for text.Len() < 10*limit {
			text.WriteString(strings.Repeat("x", random.IntN(longest)) + "\n")
		}
		logs := driver.Logs{Dir: t.TempDir(), MaxFiles: 100, MaxFileBytes: limit}
		for rest := text.String(); rest != ""; {
			n := min(1+random.IntN(limit), len(rest))
			write(t, logs, rest[:n])
			rest = rest[n:]
		}

		files, all := contents(t, logs.Dir), ""
		for i := range len(files) {
			file := files["stdout."+strconv.Itoa(i)]
			must.StrHasSuffix(t, "\n", file, must.Sprint("seed ", seed))
			must.LessEq(t, limit-limit/8+longest, len(file), must.Sprint("seed ", seed))
			must.True(t, len(file) >= limit-limit/8 || i == len(files)-1, must.Sprint("seed ", seed))
			all += file
		}
		must.Eq(t, text.String(), all)
	}
}

func TestOnlyALineOverAMebibyteIsCut(t *testing.T) {
	const mebibyte, limit = 1 << 20, 8 << 20
	filler := strings.Repeat("x\n", (limit-mebibyte)/2-1)
	for length, want := range map[int]int{mebibyte: len(filler) + mebibyte, 3 * mebibyte: limit} {
		logs := driver.Logs{Dir: t.TempDir(), MaxFileBytes: limit}
		write(t, logs, filler+strings.Repeat("y", length-1)+"\nnext\n")
		must.Eq(t, want, len(contents(t, logs.Dir)["stdout.0"]))
	}
}

func TestNoOtherUserCanReadTheLogs(t *testing.T) {
	made, found := filepath.Join(t.TempDir(), "logs"), t.TempDir()
	must.NoError(t, os.Chmod(found, 0o750))
	for _, dir := range []string{made, found} {
		write(t, driver.Logs{Dir: dir}, "text")
		must.DirMode(t, dir, os.ModeDir|0o700)
		must.FileMode(t, filepath.Join(dir, "stdout.0"), 0o600)
	}
}

func timesOf(t *testing.T, logs driver.Logs, name string) (entries []string) {
	data, err := os.ReadFile(filepath.Join(logs.Dir, logtime.Name(name)))
	must.NoError(t, err)
	for b := range slices.Chunk(data, logtime.Size) {
		e := logtime.Decode([logtime.Size]byte(b))
		entries = append(entries, fmt.Sprint(e.Offset, "@", e.Time.UnixMilli()))
	}
	return entries
}

func writeAt(t *testing.T, logs driver.Logs, text string, at ...time.Duration) {
	w, err := tasklog.Open(logs, tasklog.Stdout)
	must.NoError(t, err)
	for _, d := range at {
		_, err := w.WriteTimed([]byte(text), time.Unix(0, 0).Add(d))
		must.NoError(t, err)
	}
	must.NoError(t, w.Close())
}

func TestTimesAreKeptBesideEachFileAndGoWithIt(t *testing.T) {
	logs := driver.Logs{Dir: t.TempDir(), MaxFiles: 1, MaxFileBytes: 16}
	must.NoError(t, os.WriteFile(filepath.Join(logs.Dir, "stdout.0"), []byte("old\n"), 0o600))
	writeAt(t, logs, "a\n", time.Second, time.Second+time.Microsecond, 2*time.Second)
	writeAt(t, logs, "b\n", 3*time.Second)
	must.Eq(t, []string{"4@1000", "8@2000", "10@3000"}, timesOf(t, logs, "stdout.0"))

	writeAt(t, logs, "c\nd\n", 4*time.Second)
	must.Eq(t, []string{"0@4000"}, timesOf(t, logs, "stdout.1"))
	must.FileNotExists(t, filepath.Join(logs.Dir, logtime.Name("stdout.0")))

	must.NoError(t, os.Truncate(filepath.Join(logs.Dir, "stdout.1"), 0))
	writeAt(t, logs, "e\n", 5*time.Second)
	must.Eq(t, []string{"0@5000"}, timesOf(t, logs, "stdout.1"))
}

func TestTimesOfATrickleTakeLittleMoreRoomThanItsLog(t *testing.T) {
	logs, at := driver.Logs{Dir: t.TempDir()}, make([]time.Duration, 20_000)
	for i := range at {
		at[i] = time.Duration(i+1) * time.Millisecond
	}
	writeAt(t, logs, ".", at...)
	must.Less(t, len(at)+65<<10, len(timesOf(t, logs, "stdout.0"))*logtime.Size)
}
