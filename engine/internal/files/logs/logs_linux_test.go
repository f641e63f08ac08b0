package logs

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func add(t testing.TB, dir, name, text string) {
	t.Helper()
	must.NoError(t, os.MkdirAll(dir, 0o755))
	f, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	must.NoError(t, err)
	_, err = f.WriteString(text)
	must.NoError(t, err)
	must.NoError(t, f.Close())
}

// record gathers output from another goroutine.
type record struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (r *record) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.Write(p)
}

func (r *record) emit(l Line) {
	fmt.Fprintf(r, "%s%s%s|", l.Task, map[bool]string{false: ">", true: "!"}[l.Stderr], l.Text)
}

// take returns and forgets what has come.
func (r *record) take() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.text.Reset()
	return r.text.String()
}

func (r *record) expect(t *testing.T, want string) {
	t.Helper()
	var got string
	must.Wait(t, wait.InitialSuccess(wait.Timeout(30*time.Second), wait.Gap(time.Millisecond), wait.BoolFunc(func() bool {
		got += r.take()
		return len(got) >= len(want)
	})), must.Sprintf("waiting for %.100q", want))
	must.Eq(t, want, got)
}

func follow(t testing.TB, emit func(Line)) *Follower {
	t.Helper()
	f, err := NewFollower(hclog.NewNullLogger(), emit)
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, f.Close()) })
	return f
}

func TestFollowerEmitsWholeLinesAcrossRotation(t *testing.T) {
	var out record
	dir, f := t.TempDir(), follow(t, out.emit)
	add(t, dir, "stdout.8", "before\n")
	f.Add("web", dir)
	add(t, dir, "stdout.8", "one\n\ntw")
	f.Add("web", dir)
	out.expect(t, "web>one|web>|")
	add(t, dir, "stdout.9", "o")
	add(t, dir, "stdout.10", "\nthree\n")
	out.expect(t, "web>two|web>three|")
	must.NoError(t, os.Remove(dir+"/stdout.8"))
	add(t, dir, "stderr.0", "oops\n")
	out.expect(t, "web!oops|")
}

func TestFollowerOutlivesItsFolder(t *testing.T) {
	var out record
	dir, f := t.TempDir()+"/logs/web", follow(t, out.emit)
	f.Add("web", dir)
	add(t, dir, "stdout.3", "first\n")
	out.expect(t, "web>first|")
	must.NoError(t, os.RemoveAll(dir))
	add(t, dir, "stdout.0", "made again\n")
	out.expect(t, "web>made again|")
	must.NoError(t, os.WriteFile(dir+"/stdout.0", []byte("cut\n"), 0o644))
	out.expect(t, "web>cut|")
}

func TestLongLinesAreSplit(t *testing.T) {
	var out record
	dir, f := t.TempDir(), follow(t, out.emit)
	f.Add("t", dir)
	full := strings.Repeat("x", maxLine)
	add(t, dir, "stdout.0", full+"\n"+full+full+"y\n")
	out.expect(t, strings.Repeat("t>"+full+"|", 3)+"t>y|")
}

func TestRemoveAndCloseDrain(t *testing.T) {
	var out record
	a, b, f := t.TempDir(), t.TempDir(), follow(t, out.emit)
	f.Add("a", a)
	f.Add("b", b)
	add(t, a, "stdout.0", strings.Repeat("line\n", chunkSize/2))
	add(t, a, "stdout.1", "last")
	f.Remove("a")
	must.True(t, out.take() == strings.Repeat("a>line|", chunkSize/2)+"a>last|")

	add(t, a, "stdout.1", "unseen\n")
	add(t, b, "stderr.0", "last")
	must.NoError(t, f.Close())
	must.Eq(t, "b!last|", out.take())
}

func TestAFloodStarvesNobodyAndCanBeRemoved(t *testing.T) {
	var out record
	loud, quiet := t.TempDir(), t.TempDir()
	line := strings.Repeat("x", maxLine/2) + "\n"
	f := follow(t, func(l Line) {
		if l.Task == "quiet" {
			out.emit(l)
			return
		}
		// Each line that is read makes another, so that the flood has no end.
		add(t, loud, "stdout.0", line)
	})
	f.Add("loud", loud)
	f.Add("quiet", quiet)
	add(t, loud, "stdout.0", strings.Repeat(line, 16))
	add(t, quiet, "stdout.0", "hello\n")
	out.expect(t, "quiet>hello|")
	f.Remove("loud")
}

func TestQuietTasksHoldNoDescriptors(t *testing.T) {
	var out record
	top, f := t.TempDir(), follow(t, out.emit)
	descriptors := func() int {
		f.reading.Lock()
		defer f.reading.Unlock()
		open, err := os.ReadDir("/proc/self/fd")
		must.NoError(t, err)
		return len(open)
	}
	before := descriptors()
	for i := range 20 {
		task := fmt.Sprint(i)
		f.Add(task, top+"/"+task)
		add(t, top+"/"+task, "stdout.0", "x\n")
		out.expect(t, task+">x|")
	}
	must.Eq(t, before, descriptors())
}

func TestLinksAndFIFOsAreNotRead(t *testing.T) {
	var out record
	top, f := t.TempDir(), follow(t, out.emit)
	dir := top + "/web"
	add(t, top+"/outside", "stdout.0", "canary\n")
	f.Add("web", dir)
	f.Add("linked", top+"/linked")
	must.NoError(t, os.Symlink("outside", top+"/linked"))
	must.NoError(t, os.Mkdir(dir, 0o755))
	must.NoError(t, os.Symlink("../outside/stdout.0", dir+"/stdout.0"))
	must.NoError(t, syscall.Mkfifo(dir+"/stdout.1", 0o644))
	add(t, dir, "stdout.2", "ours\n")
	must.NoError(t, f.Close())
	must.Eq(t, "web>ours|", out.take())

	all := Options{Stdout: true, Tail: 5}
	must.NoError(t, copyTo(t.Context(), &out, nil, dir, all))
	must.ErrorContains(t, copyTo(t.Context(), &out, nil, top+"/linked", all), "not a folder")
	must.Eq(t, "ours\n", out.take())
}

func TestReadTail(t *testing.T) {
	long := strings.Repeat("x", chunkSize+10)
	for _, ending := range []string{"", "\n"} {
		dir := t.TempDir()
		add(t, dir, "stdout.9", "one\ntw")
		add(t, dir, "stdout.10", "o\n"+long+"\n")
		add(t, dir, "stdout.11", "\nfive"+ending)
		add(t, dir, "stdout.12", "")
		add(t, dir, "stdout.old", "not a log\n")
		add(t, dir, "stderr.0", "oops\n")
		lines := []string{"one\n", "two\n", long + "\n", "\n", "five" + ending}
		for tail := -1; tail <= len(lines)+1; tail++ {
			want := slices.Clone(lines)
			if tail >= 0 {
				want = want[max(len(want)-tail, 0):]
			}
			var stdout, stderr bytes.Buffer
			must.NoError(t, copyTo(t.Context(), &stdout, &stderr, dir, Options{Stdout: true, Tail: tail}))
			must.True(t, stdout.String() == strings.Join(want, ""), must.Sprint("tail ", tail))
			must.Zero(t, stderr.Len())
		}
	}
}

func TestReadFollowsUntilCancelled(t *testing.T) {
	var stdout, stderr record
	dir := t.TempDir()
	add(t, dir, "stdout.0", "old\nrecent\n")
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() {
		result <- copyTo(ctx, &stdout, &stderr, dir, Options{Stdout: true, Stderr: true, Tail: 1, Follow: true})
	}()
	stdout.expect(t, "recent\n")
	add(t, dir, "stdout.1", "no newline")
	must.NoError(t, os.Remove(dir+"/stdout.0"))
	add(t, dir, "stderr.0", "oops\n")
	stdout.expect(t, "no newline")
	stderr.expect(t, "oops\n")
	cancel()
	must.NoError(t, <-result)
}

func TestReadEndsWithItsWriter(t *testing.T) {
	dir, all := t.TempDir(), Options{Stdout: true, Tail: -1}
	reader, writer := io.Pipe()
	must.NoError(t, reader.Close())
	must.NoError(t, copyTo(t.Context(), writer, nil, dir+"/missing", all))
	add(t, dir, "stdout.0", "x\n")
	all.Follow = true
	must.ErrorIs(t, copyTo(t.Context(), writer, nil, dir, all), io.ErrClosedPipe)
}

func BenchmarkFollower(b *testing.B) {
	dir, text := b.TempDir(), strings.Repeat(strings.Repeat("x", 99)+"\n", 100_000)
	f := follow(b, func(Line) {})
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		f.Add("task", dir)
		add(b, dir, "stdout.0", text)
		f.Remove("task")
		must.NoError(b, os.Remove(dir+"/stdout.0"))
	}
}

// copyTo writes the output of one task to a writer for each stream.
func copyTo(ctx context.Context, stdout, stderr io.Writer, dir string, o Options) error {
	return Read(ctx, []Source{{Dir: dir}}, o, func(c Chunk) error {
		to := stdout
		if c.Stderr {
			to = stderr
		}
		_, err := to.Write(c.Text)
		return err
	})
}
