package rotate

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/plugins/logtime"
)

func contents(t *testing.T, dir string) map[string]string {
	entries, err := os.ReadDir(dir)
	must.NoError(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		must.NoError(t, err)
		files[entry.Name()] = string(data)
	}
	return files
}

func TestFilesEndBetweenLinesHoweverTheyAreWritten(t *testing.T) {
	const text = "first line\nsecond\nthird line\nfourth\nfifth\n"
	for size := 1; size <= len(text); size++ {
		f := Files{Dir: t.TempDir(), Name: "out", MaxFiles: 2, MaxBytes: 16}
		for part := range slices.Chunk([]byte(text), size) {
			_, err := f.Write(part)
			must.NoError(t, err)
			must.NoError(t, f.Close()) // as after a crash
		}
		must.Eq(t, map[string]string{"out.1": "third line\nfourth\n", "out.2": "fifth\n"}, contents(t, f.Dir), must.Sprint(size))
	}
}

func TestEntryThatACrashCutShortIsWrittenOver(t *testing.T) {
	f := Files{Dir: t.TempDir(), Name: "out", Time: time.Unix(2, 0)}
	first, second := logtime.Entry{Time: time.Unix(1, 0)}.Encode(), logtime.Entry{Offset: 2, Time: f.Time}.Encode()
	must.NoError(t, os.WriteFile(filepath.Join(f.Dir, "out.0"), []byte("a\n"), 0o600))
	must.NoError(t, os.WriteFile(filepath.Join(f.Dir, logtime.Name("out.0")), append(first[:], "cut"...), 0o600))
	_, err := f.Write([]byte("b\n"))
	must.NoError(t, err)
	must.NoError(t, f.Close())
	must.Eq(t, map[string]string{"out.0": "a\nb\n", logtime.Name("out.0"): string(first[:]) + string(second[:])}, contents(t, f.Dir))
}

func TestLinkInPlaceOfTheTimesIsNotFollowed(t *testing.T) {
	f := Files{Dir: t.TempDir(), Name: "out", Time: time.Unix(1, 0)}
	other := filepath.Join(t.TempDir(), "other")
	must.NoError(t, os.WriteFile(other, []byte("untouched"), 0o600))
	must.NoError(t, os.Symlink(other, filepath.Join(f.Dir, logtime.Name("out.0"))))
	_, err := f.Write([]byte("a\n"))
	must.NoError(t, err)
	must.NoError(t, f.Close())
	must.Eq(t, map[string]string{"other": "untouched"}, contents(t, filepath.Dir(other)))
	must.Eq(t, logtime.Size, len(contents(t, f.Dir)[logtime.Name("out.0")]))
}
