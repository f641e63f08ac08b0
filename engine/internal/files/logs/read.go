package logs

import (
	"bytes"
	"cmp"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/reconcile/reconcile/engine/internal/files/watch"
	"github.com/reconcile/reconcile/plugins/logtime"
)

// Source is a task and the folder of its output. A folder that does not exist has none yet.
type Source struct{ Task, Dir string }

// Options says what Read reads.
type Options struct {
	Stdout, Stderr bool

	// Tail is how many of the last lines of each stream to begin with. Negative means all.
	Tail int

	// Since, if set, leaves out the lines that began before it.
	Since time.Time

	// Follow goes on with new output until the context ends.
	Follow bool

	// Relist, if set, is asked now and then while following which sources there are. A new
	// one is read from its start.
	Relist func() []Source
}

const relistEvery = 250 * time.Millisecond

// Chunk is some lines of one stream, byte for byte. It ends inside a line only where the
// stream ends for now, or if the line is very long.
type Chunk struct {
	Task   string
	Stderr bool
	Text   []byte

	// Time is when each of the lines began. If the driver did not record that, it is the
	// earliest time that is known to be no sooner, such as the file's last change.
	Time time.Time

	// Midline says that Text carries on with the last line of the stream's previous chunk.
	Midline bool
}

// Read emits the output of some tasks in order of time. When following, the end of ctx
// is no error.
func Read(ctx context.Context, sources []Source, o Options, emit func(Chunk) error) error {
	m := merger{changed: make(chan struct{}, 1)}
	for _, source := range sources {
		if err := m.add(source, o); err != nil {
			return err
		}
	}
	var relist <-chan time.Time
	if o.Follow {
		if err := m.watch(); err != nil {
			return err
		}
		defer m.watcher.Close()
		if o.Relist != nil {
			relist = time.Tick(relistEvery)
		}
	}
	for _, c := range m.cursors {
		if err := c.seek(o); err != nil {
			return err
		}
	}
	for look := true; ctx.Err() == nil; {
		if look {
			if err := m.look(); err != nil {
				return err
			}
		}
		switch {
		case len(m.ready) > 0:
			if err := m.emitFirst(emit); err != nil {
				return err
			}
			look = len(m.changed) > 0
		case !o.Follow:
			return nil
		default:
			select {
			case <-m.changed:
			case <-relist:
				if err := m.replace(o.Relist(), o); err != nil {
					return err
				}
			case <-ctx.Done():
			}
			look = true
		}
	}
	if o.Follow {
		return nil
	}
	return ctx.Err()
}

// merger orders the output of streams.
type merger struct {
	mu      sync.Mutex // held to change cursors, and by the watcher to read them
	cursors []*cursor
	added   int

	ready   []*cursor // those that hold output, with the earliest first
	watcher *watch.Watcher
	changed chan struct{}
}

func (m *merger) add(source Source, o Options) (err error) {
	if source.Dir, err = filepath.Abs(source.Dir); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, wanted := range []bool{o.Stdout, o.Stderr} {
		if wanted {
			c := &cursor{Source: source, stream: []string{stdoutName, stderrName}[i], rank: m.added, follow: o.Follow}
			c.stale.Store(true)
			m.cursors, m.added = append(m.cursors, c), m.added+1
		}
	}
	return nil
}

func (m *merger) watch() (err error) {
	m.watcher, err = watch.New(hclog.NewNullLogger(), func(task string) {
		m.mu.Lock()
		defer m.mu.Unlock()
		for _, c := range m.cursors {
			if c.Task == task {
				c.stale.Store(true)
			}
		}
		select {
		case m.changed <- struct{}{}:
		default:
		}
	})
	if err == nil {
		m.watchAll()
	}
	return err
}

func (m *merger) watchAll() {
	for _, c := range m.cursors {
		m.watcher.SetFolder(c.Task, c.Dir)
	}
}

// replace makes sources the ones that are followed. No stream may hold output.
func (m *merger) replace(sources []Source, o Options) error {
	gone := map[string]bool{}
	for _, c := range m.cursors {
		gone[c.Task] = true
	}
	for _, source := range sources {
		if gone[source.Task] {
			delete(gone, source.Task)
		} else if err := m.add(source, o); err != nil {
			return err
		}
	}
	for task := range gone {
		m.watcher.Set(task)
	}
	m.mu.Lock()
	m.cursors = slices.DeleteFunc(m.cursors, func(c *cursor) bool { return gone[c.Task] })
	m.mu.Unlock()
	m.watchAll()
	return nil
}

// look reads each stream that holds nothing and may have grown.
func (m *merger) look() error {
	select {
	case <-m.changed:
	default:
	}
	for _, c := range m.cursors {
		if len(c.text) == 0 && c.stale.Load() {
			if err := m.queue(c); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *merger) emitFirst(emit func(Chunk) error) error {
	c := m.ready[0]
	m.ready = slices.Delete(m.ready, 0, 1)
	if err := emit(c.take()); err != nil {
		return err
	}
	return m.queue(c)
}

// queue puts a stream in its place among the ready ones, if it has more.
func (m *merger) queue(c *cursor) error {
	if err := c.fill(); err != nil || len(c.text) == 0 {
		return err
	}
	i, _ := slices.BinarySearchFunc(m.ready, c, func(a, b *cursor) int {
		return cmp.Or(a.times[0].Time.Compare(b.times[0].Time), cmp.Compare(a.rank, b.rank))
	})
	m.ready = slices.Insert(m.ready, i, c)
	return nil
}

// cursor reads one stream.
type cursor struct {
	Source
	stream string
	rank   int // decides between equal times
	follow bool
	stale  atomic.Bool // the folder has changed since it was last read

	at, end position // end is where to stop when not following

	// text has been read and not yet taken. The first of times is that of its first byte,
	// and their offsets count from taken bytes before that.
	text  []byte
	times []logtime.Entry
	taken int64

	midline  bool // what was last taken ended inside a line
	skipping bool // the present line began too early to be shown
}

func (c *cursor) seek(o Options) error {
	dir, err := openFolder(c.Dir)
	if err != nil {
		return err
	}
	defer dir.close()
	files := dir.series(c.stream)
	if c.end, err = files.end(); err == nil && o.Tail >= 0 {
		c.at, err = files.tail(c.end, o.Tail)
	}
	if err != nil || o.Since.IsZero() {
		return err
	}
	if at := files.since(o.Since, c.end); c.at.before(at) {
		c.at, c.skipping = at, files.midline(at)
	}
	return nil
}

// fill reads on, if all that was read has been taken and there is more.
func (c *cursor) fill() error {
	for len(c.text) == 0 && (c.follow || c.at.before(c.end)) {
		if more, err := c.read(); err != nil || !more {
			return err
		}
		if c.skipping {
			end := bytes.IndexByte(c.text, '\n')
			if c.skipping = end < 0; c.skipping {
				end = len(c.text) - 1
			}
			c.advance(end + 1)
		}
	}
	return nil
}

func (c *cursor) read() (more bool, err error) {
	c.stale.Store(false)
	dir, err := openFolder(c.Dir)
	if err != nil {
		return false, err
	}
	defer dir.close()
	files := dir.series(c.stream)
	text, _, err := files.next(&c.at)
	if err != nil || len(text) == 0 {
		return false, err
	}
	start := c.at.offset - int64(len(text))
	if end := bytes.LastIndexByte(text, '\n') + 1; len(text) == chunkSize && end > 0 {
		text, c.at.offset = text[:end], start+int64(end)
	}
	times := files.times(c.at.file)
	defer times.close()
	c.text, c.times, c.taken = text, times.of(start, len(text)), 0
	return true, nil
}

// take returns the lines that begin at the first time.
func (c *cursor) take() Chunk {
	size := len(c.text)
	if len(c.times) > 1 {
		last := int(c.times[1].Offset-c.taken) - 1
		if end := bytes.IndexByte(c.text[last:], '\n'); end >= 0 {
			size = last + end + 1
		}
	}
	chunk := Chunk{Task: c.Task, Stderr: c.stream == stderrName, Text: c.text[:size:size], Time: c.times[0].Time, Midline: c.midline}
	c.midline = c.text[size-1] != '\n'
	c.advance(size)
	return chunk
}

func (c *cursor) advance(size int) {
	c.text, c.taken = c.text[size:], c.taken+int64(size)
	for len(c.times) > 1 && c.times[1].Offset <= c.taken {
		c.times = c.times[1:]
	}
}

// Tasks returns the addresses, of three parts each, that have a folder under root.
func Tasks(root string) []string {
	addresses, _ := fs.Glob(os.DirFS(root), "*/*/*") // fails for a bad pattern only
	return addresses
}
