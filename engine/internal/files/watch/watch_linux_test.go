package watch

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEachKindOfChangeIsNotified(t *testing.T) {
	for name, c := range map[string]struct {
		setup, path string
		steps       []string
	}{
		"in place":   {"echo a > f", "f", []string{"echo b > f", "echo c >> f", "chmod 600 f", ": > f", "rm f", "echo d > f", "echo e > f"}},
		"by rename":  {"echo a > f", "f", []string{"echo b > t; mv t f", "echo c > t; mv t f", "mv f old", "mv old f", "echo d > f"}},
		"hard links": {"echo a > f; ln f g", "f", []string{"echo b > g", "echo c > t; mv t f", "rm f", "ln g f", "echo d > g"}},
		"parents":    {"", "a/b/f", []string{"mkdir a", "mkdir a/b", "echo a > a/b/f", "rm -r a", "mkdir -p a/b; touch a/b/f", "echo b > a/b/f"}},
		"folder swap": {
			"mkdir -p a/b n/b; echo a > a/b/f; echo b > n/b/f", "a/b/f",
			[]string{"mv a o; mv n a", "echo c > a/b/f", "mv a/b a/c", "mv o/b a/b", "echo d > a/b/f"},
		},
		"Kubernetes": {
			"mkdir ..1 ..2; echo a > ..1/f; echo b > ..2/f; ln -s ..1 ..data; ln -s ..data/f f", "f",
			[]string{"ln -s ..2 t; mv -T t ..data", "echo c > ..2/f", "ln -s ..1 t; mv -T t ..data", "echo d > ..1/f", "rm f"},
		},
		"far links": {
			`mkdir a b; ln -s "$PWD/a/g" f; ln -s ../b/h a/g`, "f",
			[]string{"echo a > b/h", "echo b > b/h", "ln -sf ../b/i a/g", "echo c > b/i"},
		},
		"link loop":       {"ln -s f f", "f", []string{"echo a > t; mv t f", "echo b > f"}},
		"file on the way": {"echo a > a", "a/f", []string{"rm a; mkdir a", "echo a > a/f"}},
		"odd kinds":       {"mkfifo f", "f", []string{"rm f; mkdir f", "rmdir f", "ln -s g f", "echo a > g"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, openInotify())
			r.sh(c.setup)
			r.Set("key", filepath.Join(r.dir, c.path))
			r.Set("twin", filepath.Join(r.dir, c.path))
			for _, step := range c.steps {
				r.quiesce()
				r.take("key")
				r.take("twin")
				r.sh(step)
				r.await("key", step)
				r.await("twin", step)
			}
			r.Set("key")
			r.Set("twin")
			must.Zero(t, r.kernelWatches())
			must.NoError(t, r.Close())
			must.Nil(t, r.root)
		})
	}
}

func TestAWriteIsHeldBackUntilItsClose(t *testing.T) {
	for name, setup := range map[string]string{"existing": "echo a > f", "new": ""} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, openInotify())
			r.sh(setup)
			r.Set("key", r.dir+"/f")
			opened := time.Now()
			f, err := os.Create(r.dir + "/f")
			must.NoError(t, err)
			defer f.Close()

			// A writer that keeps the file open is reported too, but never early.
			r.await("key", "an open")
			must.GreaterEq(t, closeWait, time.Since(opened))

			_, err = f.WriteString("b")
			must.NoError(t, err)
			must.NoError(t, f.Close())
			r.flush()
			must.Positive(t, r.take("key"))
			must.Zero(t, r.held())
		})
	}
}

func TestAFolderThatIsInUseCanBeRemovedAndMadeAgain(t *testing.T) {
	r := newRig(t, openInotify())
	r.sh("mkdir a; echo a > a/f")
	held, err := os.Open(r.dir + "/a")
	must.NoError(t, err)
	defer held.Close()
	r.Set("key", r.dir+"/a/f")
	for _, step := range []string{"rm a/f", "rmdir a", "mkdir a", "echo b > a/f", "mv a b"} {
		r.quiesce()
		r.take("key")
		r.sh(step)
		r.await("key", step)
	}
}

func TestNeighboursWakeNobody(t *testing.T) {
	r := newRig(t, openInotify())
	r.sh("mkdir a; echo a > a/f; echo a > a/g")
	r.Set("key", r.dir+"/a/f")
	const busy = "for i in $(seq 100); do echo x >> a/g; echo x > a/new$i; echo x >> state.db; done"
	must.Zero(t, r.queued(func() { r.sh(busy) }))
	r.flush()
	must.Zero(t, r.take("key"))

	// A missing file makes its folder report closes, but not writes.
	r.Set("missing", r.dir+"/a/missing")
	var logs [2]*os.File
	for i := range logs {
		var err error
		logs[i], err = os.Create(fmt.Sprint(r.dir, "/a/log", i))
		must.NoError(t, err)
		defer logs[i].Close()
	}
	r.flush()
	must.Zero(t, r.queued(func() {
		for i := range 100 {
			_, err := logs[i%2].WriteString("x")
			must.NoError(t, err)
		}
	}))

	// And no longer than it is needed.
	r.Set("missing")
	r.sh("echo x >> a/g")
	r.flush()
	must.Zero(t, r.queued(func() { r.sh("for i in $(seq 100); do echo x >> a/g; echo x >> a/new1; done") }))
}

func TestSetReplacesPaths(t *testing.T) {
	r := newRig(t, openInotify())
	r.sh("echo a > a; echo b > b; echo c > c")
	r.Set("key", r.dir+"/a", r.dir+"/b")
	r.Set("key", r.dir+"/b", r.dir+"/c")
	r.sh("echo x > a")
	r.quiesce()
	must.Zero(t, r.take("key"))
	for _, step := range []string{"echo x > b", "echo x > c"} {
		r.sh(step)
		r.await("key", step)
		r.quiesce()
		r.take("key")
	}
}

func TestSetFolder(t *testing.T) {
	r := newRig(t, openInotify())
	r.SetFolder("key", r.dir+"/a/logs")
	for _, step := range []string{"mkdir -p a/logs", "touch a/logs/f", "echo a >> a/logs/f", "rm a/logs/f", "rmdir a/logs", "mkdir a/logs", "touch a/logs/f"} {
		r.sh(step)
		r.await("key", step)
		r.quiesce()
		r.take("key")
	}
	f, err := os.OpenFile(r.dir+"/a/logs/f", os.O_WRONLY, 0)
	must.NoError(t, err)
	defer f.Close()
	_, err = f.WriteString("not closed")
	must.NoError(t, err)
	r.flush()
	must.Positive(t, r.take("key"))
}

func TestWatchesSurviveRandomReplacements(t *testing.T) {
	r := newRig(t, openInotify())
	dir, path := r.dir, r.dir+"/a/b/f"
	r.Set("key", path)

	random := rand.New(rand.NewPCG(1, 2))
	for round := range 100 {
		var text string
		for step := range 1 + random.IntN(4) {
			text = fmt.Sprint(round, ".", step)
			aside, place := dir+"/"+text, []string{"/a", "/a/b", "/a/b/f"}[random.IntN(3)]
			source := aside + strings.TrimPrefix(path, dir+place)
			must.NoError(t, os.MkdirAll(filepath.Dir(source), 0o755))
			must.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
			must.NoError(t, os.WriteFile(source, []byte(text), 0o644))
			switch random.IntN(4) {
			case 0:
				must.NoError(t, os.WriteFile(path, []byte(text), 0o644))
			case 1:
				must.NoError(t, os.Rename(source, path))
			case 2:
				must.NoError(t, os.RemoveAll(dir+place))
				must.NoError(t, os.Rename(aside, dir+place))
			case 3:
				must.NoError(t, os.RemoveAll(dir+place))
				must.NoError(t, os.Symlink(aside, dir+place))
			}
		}
		r.await("key", text)
		r.flush()
		r.take("key")
		must.NoError(t, os.WriteFile(path, []byte("again"), 0o644))
		r.await("key", "a write that followed "+text)
		r.flush()
		r.take("key")
	}
}

func TestOverflowNotifiesEveryKey(t *testing.T) {
	raw, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	must.NoError(t, err)
	limit, err := strconv.Atoi(strings.TrimSpace(string(raw)))
	must.NoError(t, err)
	if limit > 1<<20 {
		t.Skip("the event queue of this host is too long to fill")
	}
	r := newRig(t, openInotify())
	r.sh("echo a > a; echo b > b; echo c > quiet")
	r.Set("busy", r.dir+"/a", r.dir+"/b")
	r.Set("quiet", r.dir+"/quiet")
	r.queued(func() {
		for i := range limit + 4096 {
			must.NoError(t, os.Chmod(r.dir+[]string{"/a", "/b"}[i%2], 0o600))
		}
	})
	r.await("quiet", "an overflow")
	r.quiesce()
	r.take("quiet")
	r.sh("echo d > quiet")
	r.await("quiet", "a write")
}

func TestWhatCannotBeWatchedIsPolledUntilItCan(t *testing.T) {
	for errno, hint := range map[unix.Errno]string{unix.ENOSPC: "max_user_watches", unix.EACCES: "permission denied"} {
		t.Run(hint, func(t *testing.T) {
			t.Parallel()
			var allowed atomic.Bool
			in := openInotify()
			in.addWatch = func(fd int, path string, mask uint32) (int, error) {
				if strings.Contains(path, "refused") && !allowed.Load() {
					return -1, errno
				}
				return unix.InotifyAddWatch(fd, path, mask)
			}
			r := newRig(t, in)
			r.sh("mkdir refused; echo a > refused/f; echo a > fine")
			r.Set("key", r.dir+"/refused/f")
			r.Set("fine", r.dir+"/fine")
			r.await("key", "a refusal")
			allowed.Store(true)
			r.await("key", "a second round")
			eventually(t, func() bool { return r.polled() == 0 }) // that round may have come before it was allowed
			r.flush()
			r.take("key")
			r.sh("echo b > refused/f")
			r.flush()
			must.Positive(t, r.take("key"))
			must.Zero(t, r.take("fine"))

			must.NoError(t, r.Close())
			must.MapEmpty(t, r.blind)
			must.Eq(t, 1, strings.Count(r.output.String(), "[WARN]"))
			must.StrContains(t, r.output.String(), hint)
		})
	}
}

func TestWithoutAnInstanceEverythingIsPolled(t *testing.T) {
	t.Parallel()
	r := newRig(t, inotify{err: unix.EMFILE})
	r.Set("key", r.dir+"/f")
	r.await("key", "a refusal")
	must.NoError(t, r.Close())
	must.StrContains(t, r.output.String(), "max_user_instances")
}

// BenchmarkWriteToNotification times one change among many watched files.
func BenchmarkWriteToNotification(b *testing.B) {
	for _, keys := range []int{1, 30_000} {
		b.Run(fmt.Sprint(keys, "keys"), func(b *testing.B) {
			dir, wake := b.TempDir(), make(chan struct{}, 1)
			w, err := New(hclog.NewNullLogger(), func(string) {
				select {
				case wake <- struct{}{}:
				default:
				}
			})
			must.NoError(b, err)
			defer w.Close()
			before := heap()
			var path string
			for i := range keys {
				path = fmt.Sprint(dir, "/", i/10, "/", i)
				must.NoError(b, os.MkdirAll(filepath.Dir(path), 0o755))
				must.NoError(b, os.WriteFile(path, []byte("x"), 0o644))
				w.Set(strconv.Itoa(i), path)
			}
			perKey := (heap() - before) / float64(keys)
			for b.Loop() {
				f, err := os.OpenFile(path, os.O_WRONLY, 0)
				must.NoError(b, err)
				_, err = f.WriteString("y")
				must.NoError(b, errors.Join(err, f.Close()))
				<-wake
			}
			b.ReportMetric(perKey, "B/key")
		})
	}
}

func heap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
