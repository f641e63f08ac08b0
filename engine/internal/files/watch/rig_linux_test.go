package watch

import (
	"bytes"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"
	"golang.org/x/sys/unix"
)

// rig is a watcher that counts notifications, and a folder to watch things in.
type rig struct {
	*Watcher
	t      *testing.T
	dir    string
	marker string
	output bytes.Buffer

	countsMu sync.Mutex
	counts   map[string]int
}

func newRig(t *testing.T, in inotify) *rig {
	r := &rig{t: t, dir: t.TempDir(), marker: t.TempDir() + "/marker", counts: map[string]int{}}
	must.NoError(t, os.WriteFile(r.marker, []byte("x"), 0o644))
	r.Watcher = start(hclog.New(&hclog.LoggerOptions{Output: &r.output}), func(key string) {
		r.countsMu.Lock()
		defer r.countsMu.Unlock()
		r.counts[key]++
	}, in)
	t.Cleanup(func() { must.NoError(t, r.Close()) })
	return r
}

func (r *rig) sh(script string) {
	r.t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = r.dir
	out, err := cmd.CombinedOutput()
	must.NoError(r.t, err, must.Sprint(string(out)))
}

// take returns and resets the count of a key.
func (r *rig) take(key string) int {
	r.countsMu.Lock()
	defer r.countsMu.Unlock()
	defer delete(r.counts, key)
	return r.counts[key]
}

func (r *rig) await(key, after string) {
	r.t.Helper()
	eventually(r.t, func() bool { return r.take(key) > 0 }, must.Sprintf("no notification of %q after %q", key, after))
}

func eventually(t *testing.T, holds func() bool, settings ...must.Setting) {
	t.Helper()
	must.Wait(t, wait.InitialSuccess(wait.BoolFunc(holds), wait.Timeout(30*time.Second), wait.Gap(time.Millisecond)), settings...)
}

// flush returns when all events so far have been handled and notified. The second
// round is for the rest of the batch that the first one was in.
func (r *rig) flush() {
	r.t.Helper()
	r.Set("marker", r.marker)
	for range 2 {
		must.NoError(r.t, os.Chmod(r.marker, 0o600))
		r.await("marker", "a flush")
	}
	r.Set("marker")
}

// quiesce also waits for the notifications that are held back for a close.
func (r *rig) quiesce() {
	r.t.Helper()
	r.flush()
	eventually(r.t, func() bool { return r.held() == 0 })
	r.flush()
}

func (r *rig) held() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.writing)
}

func (r *rig) polled() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.blind)
}

// kernelWatches returns the kernel's own list of this instance's watches.
func (r *rig) kernelWatches() int {
	info, err := os.ReadFile("/proc/self/fdinfo/" + strconv.Itoa(r.inotify.fd))
	must.NoError(r.t, err)
	return strings.Count(string(info), "inotify wd:")
}

// queued runs change while the watcher cannot handle events, and returns how many
// bytes of them pile up behind those that its reader has taken.
func (r *rig) queued(change func()) int {
	size := func() int {
		n, err := unix.IoctlGetInt(r.inotify.fd, unix.TIOCINQ)
		must.NoError(r.t, err)
		return n
	}
	// The end of a watch is an event too, and may still be unread.
	eventually(r.t, func() bool { return size() == 0 })
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	return size()
}
