package logs

import (
	"bytes"
	"errors"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/reconcile/reconcile/engine/internal/files/watch"
)

// maxLine is the length at which a line is split.
const maxLine = 64 << 10

// Line is one line of a task's output.
type Line struct {
	Task   string
	Stderr bool
	Text   []byte // without its newline; the receiver may keep it
}

// Follower reports the output of any number of tasks as it is written. Tasks with
// output take turns, and no descriptor is held between turns.
type Follower struct {
	log     hclog.Logger
	emit    func(Line)
	watcher *watch.Watcher
	worker  sync.WaitGroup

	// reading is held for a turn. It guards the streams, and makes calls of emit serial.
	reading sync.Mutex

	mu     sync.Mutex
	ready  sync.Cond // the queue has grown, or closed is set
	tasks  map[string]*followed
	queue  []*followed
	closed bool
}

type followed struct {
	name, dir string
	queued    bool // guarded by Follower.mu

	streams [2]stream
	done    bool
	failing bool
}

type stream struct {
	name    string
	at      position
	partial []byte // the start of a line
}

// NewFollower starts a follower. It calls emit for one line at a time, and emit
// must not call Remove or Close.
func NewFollower(log hclog.Logger, emit func(Line)) (*Follower, error) {
	f := &Follower{log: log, emit: emit, tasks: map[string]*followed{}}
	f.ready.L = &f.mu
	var err error
	if f.watcher, err = watch.New(log, f.wake); err != nil {
		return nil, err
	}
	f.worker.Go(f.work)
	return f, nil
}

// Add follows a task from the present end of its output, in a folder that need
// not exist yet. It does nothing if the task is followed already.
func (f *Follower) Add(task, dir string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed || f.tasks[task] != nil {
		return
	}
	f.watcher.SetFolder(task, dir)
	t := &followed{name: task, dir: dir, streams: [2]stream{{name: stdoutName}, {name: stderrName}}}
	ends, err := t.ends()
	f.note(t, err)
	for i, end := range ends {
		t.streams[i].at = end
	}
	f.tasks[task] = t
}

// Remove emits what a task has written so far, a last line with no newline too,
// and stops following it.
func (f *Follower) Remove(task string) {
	f.mu.Lock()
	t := f.tasks[task]
	delete(f.tasks, task)
	f.watcher.Set(task)
	f.mu.Unlock()
	if t != nil {
		f.drain(t)
	}
}

// Close is Remove for every task, and stops the follower.
func (f *Follower) Close() error {
	f.mu.Lock()
	tasks := f.tasks
	f.tasks, f.queue, f.closed = nil, nil, true
	f.ready.Signal()
	f.mu.Unlock()

	err := f.watcher.Close()
	f.worker.Wait()
	for _, t := range tasks {
		f.drain(t)
	}
	return err
}

func (f *Follower) wake(task string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if t := f.tasks[task]; t != nil && !t.queued {
		t.queued = true
		f.queue = append(f.queue, t)
		f.ready.Signal()
	}
}

func (f *Follower) work() {
	for t := f.take(); t != nil; t = f.take() {
		if f.turn(t, nil) {
			f.wake(t.name)
		}
	}
}

// take waits for a task that may have output. It returns nil after Close.
func (f *Follower) take() *followed {
	f.mu.Lock()
	defer f.mu.Unlock()
	for len(f.queue) == 0 {
		if f.closed {
			return nil
		}
		f.ready.Wait()
	}
	t := f.queue[0]
	f.queue[0], f.queue, t.queued = nil, f.queue[1:], false
	return t
}

// drain stops at the end that it first finds, since the task may still be writing.
func (f *Follower) drain(t *followed) {
	ends, err := t.ends()
	for more := err == nil; more; {
		more = f.turn(t, &ends)
	}
	f.reading.Lock()
	defer f.reading.Unlock()
	f.note(t, err)
	t.done = true
	for i := range t.streams {
		f.flush(t, &t.streams[i])
	}
}

// turn emits a chunk of each stream that is short of its limit, if there is one,
// and reports whether there may be more.
func (f *Follower) turn(t *followed, limits *[2]position) (more bool) {
	f.reading.Lock()
	defer f.reading.Unlock()
	if t.done {
		return false
	}
	dir, failure := openFolder(t.dir)
	if failure != nil {
		f.note(t, failure)
		return false
	}
	defer dir.close()
	for i := range t.streams {
		s := &t.streams[i]
		if limits != nil && !s.at.before(limits[i]) {
			continue
		}
		files := dir.series(s.name)
		data, gap, err := files.next(&s.at)
		if gap {
			f.log.Debug("output may have been deleted before it was read", "task", t.name, "stream", s.name)
			f.flush(t, s)
		}
		f.split(t, s, data)
		failure = errors.Join(failure, err)
		more = more || len(data) == chunkSize || (len(data) > 0 && s.at.file < files.files[len(files.files)-1])
	}
	f.note(t, failure)
	return more
}

// note warns once for each run of failures. The next change to the folder is the retry.
func (f *Follower) note(t *followed, err error) {
	if err != nil && !t.failing {
		f.log.Warn("cannot read task output", "task", t.name, "error", err)
	}
	t.failing = err != nil
}

// split emits the lines that data completes, and keeps the rest.
func (f *Follower) split(t *followed, s *stream, data []byte) {
	if len(data) == 0 {
		return
	}
	if len(s.partial) > 0 {
		data = append(s.partial, data...)
	}
	for {
		if end := bytes.IndexByte(data[:min(len(data), maxLine+1)], '\n'); end >= 0 {
			f.send(t, s, data[:end:end])
			data = data[end+1:]
		} else if len(data) > maxLine {
			f.send(t, s, data[:maxLine:maxLine])
			data = data[maxLine:]
		} else {
			break
		}
	}
	// A copy, so that a quiet task does not hold on to a whole chunk.
	s.partial = append([]byte(nil), data...)
}

func (f *Follower) flush(t *followed, s *stream) {
	if len(s.partial) > 0 {
		f.send(t, s, s.partial)
		s.partial = nil
	}
}

func (f *Follower) send(t *followed, s *stream, text []byte) {
	f.emit(Line{Task: t.name, Stderr: s.name == stderrName, Text: text})
}

func (t *followed) ends() (ends [2]position, err error) {
	dir, err := openFolder(t.dir)
	if err != nil {
		return ends, err
	}
	defer dir.close()
	for i := range t.streams {
		if ends[i], err = dir.series(t.streams[i].name).end(); err != nil {
			break
		}
	}
	return ends, err
}
