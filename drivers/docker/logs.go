package docker

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/driver/tasklog"
)

// logTarget is [driver.Logs] as a container's label holds it.
type logTarget struct {
	Dir          string `json:"dir"`
	MaxFiles     int    `json:"max_files"`
	MaxFileBytes int64  `json:"max_file_bytes"`
	Root         string `json:"root"`
}

const positionFormat = 1

// position says how far a stream has been copied: through the Count'th record
// with the daemon's timestamp Time. A long line is several records of one time.
type position struct{ Time, Count int64 }

func (p position) time() time.Time {
	if p.Time == 0 {
		return time.Now()
	}
	return time.Unix(0, p.Time)
}

// positions is the content of a task's file in the state folder. It is small and
// of fixed size, so that one write replaces it whole.
type positions struct {
	Format  int64
	Streams [2]position
}

func (d *docker) positionFile(id string) string { return filepath.Join(d.dir, id) }

// logCopier copies a container's output from the daemon to the task's log files.
// It writes a record before it notes that, so a crash may repeat one but loses none.
type logCopier struct {
	*task
	name    string
	tty     bool
	writers [2]*tasklog.Writer
	file    *os.File
	copied  positions
	warned  bool
}

// openLogs returns nil if the output is not wanted, or cannot be kept.
func openLogs(t *task, config *container.Config) (*logCopier, error) {
	var target logTarget
	if err := json.Unmarshal([]byte(config.Labels[labelLogs]), &target); err != nil || target.Dir == "" {
		return nil, err
	}
	l := &logCopier{task: t, name: config.Labels[labelTask], tty: config.Tty}
	logs := driver.Logs{Dir: target.Dir, MaxFiles: target.MaxFiles, MaxFileBytes: target.MaxFileBytes, Root: target.Root}
	var err error
	for i, stream := range []string{tasklog.Stdout, tasklog.Stderr} {
		if l.writers[i], err = tasklog.Open(logs, stream); err != nil {
			return nil, err
		}
	}
	if l.file, err = os.OpenFile(t.d.positionFile(t.id), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return nil, err
	}
	// Without a position, all that the daemon has kept is copied.
	if binary.Read(l.file, binary.LittleEndian, &l.copied) != nil || l.copied.Format != positionFormat {
		l.copied = positions{Format: positionFormat}
	}
	return l, nil
}

func (l *logCopier) close() {
	l.warn(errors.Join(l.writers[0].Close(), l.writers[1].Close(), l.file.Close()))
}

// warn reports a task's first failure only, as the next attempts will be alike.
func (l *logCopier) warn(err error) {
	if err != nil && !l.warned && !errdefs.IsNotFound(err) {
		l.warned = true
		l.d.log.Warn("cannot copy a task's output", "task", l.name, "error", err)
	}
}

// follow copies output as it comes, until ctx ends.
func (l *logCopier) follow(ctx context.Context) {
	for retry := (backoff{}); ctx.Err() == nil; retry.pause(ctx) {
		if err := l.followOnce(ctx); ctx.Err() == nil && !errors.Is(err, errExited) && !errors.Is(err, driver.ErrGone) {
			l.warn(err)
		}
	}
}

// followOnce copies output for as long as one response can be trusted. Once Podman no longer
// counts a container as running, a followed stream leaves out any of the lines yet to be sent.
func (l *logCopier) followOnce(ctx context.Context) error {
	asking, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := l.d.inspect(asking, l.id, l.container)
	if err != nil {
		return err
	}
	if !found.State.Running {
		return l.copy(ctx, nil)
	}
	if h := (handle{Container: l.container, PID: l.pid}); h.runs() {
		return l.copy(ctx, func() (bool, error) { return h.runs(), nil })
	}
	// Its process is hidden from the driver. To ask the daemon is slow, and only Podman needs it.
	podman, err := l.d.isPodman(asking)
	if err != nil {
		return err
	}
	return l.copy(ctx, func() (bool, error) {
		if !podman {
			return true, nil
		}
		asking, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		found, err := l.d.inspect(asking, l.id, l.container)
		return err == nil && found.State.Running, err
	})
}

// errExited ends the reading of a followed stream. The rest is for [logCopier.finish].
var errExited = errors.New("the container has exited")

// liveOutput is a followed stream whose bytes count only if the container still ran after
// they had arrived.
type liveOutput struct {
	io.Reader
	runs func() (bool, error)
}

func (o liveOutput) Read(p []byte) (int, error) {
	n, err := o.Reader.Read(p)
	if runs, unknown := o.runs(); !runs {
		return 0, cmp.Or(unknown, errExited)
	}
	return n, err
}

// finish copies what is left after the exit.
func (l *logCopier) finish(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := l.copy(ctx, nil); !errors.Is(err, context.Canceled) {
		l.warn(err)
	}
}

// copy copies the output that there is. If runs is set, it then follows it while that holds.
func (l *logCopier) copy(ctx context.Context, runs func() (bool, error)) error {
	follow := runs != nil
	options := client.ContainerLogsOptions{ShowStdout: true, ShowStderr: true, Timestamps: true, Follow: follow}
	// The streams come in one sequence, so all before the later position is done.
	// Daemons differ on whether "since" includes its instant, and on its precision.
	if latest := max(l.copied.Streams[0].Time, l.copied.Streams[1].Time); latest > 0 {
		options.Since = time.Unix(0, latest).Add(-2 * time.Second).UTC().Format(time.RFC3339)
	}
	body, err := l.d.api.ContainerLogs(ctx, l.container, options)
	if err != nil {
		return err
	}
	defer body.Close()
	var output io.Reader = body
	if follow {
		// Buffered, so that there is not a check for each frame.
		output = bufio.NewReaderSize(liveOutput{body, runs}, 64<<10)
	}

	stdout, stderr := l.resume(0), l.resume(1)
	if !l.tty {
		_, err = stdcopy.StdCopy(stdout, stderr, output)
		return err
	}
	// A terminal's output is one stream with no frames.
	for lines := bufio.NewReaderSize(output, 64<<10); ; {
		line, err := lines.ReadSlice('\n')
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
		if len(line) == 0 {
			return nil
		}
		if _, err := stdout.Write(line); err != nil {
			return err
		}
	}
}

// recordWriter takes one stream of one response, a record in each write.
type recordWriter struct {
	*logCopier
	stream   int
	at       position
	caughtUp bool
}

func (l *logCopier) resume(stream int) *recordWriter {
	return &recordWriter{logCopier: l, stream: stream}
}

func (w *recordWriter) Write(record []byte) (int, error) {
	stamp, text, _ := bytes.Cut(record, []byte(" "))
	switch t := parseTime(string(stamp[:min(len(stamp), 64)])); {
	case t.IsZero(): // the rest of a terminal's long line
		text = record
		w.at.Count++
	case t.UnixNano() == w.at.Time:
		w.at.Count++
	default:
		w.at = position{t.UnixNano(), 1}
	}
	// Times are compared only until the first new record, as the clock may step back.
	copied := &w.copied.Streams[w.stream]
	w.caughtUp = w.caughtUp || w.at.Time > copied.Time || w.at.Time == copied.Time && w.at.Count > copied.Count
	if !w.caughtUp {
		return len(record), nil
	}
	if _, err := w.writers[w.stream].WriteTimed(text, w.at.time()); err != nil {
		return 0, err
	}
	*copied = w.at
	if err := binary.Write(io.NewOffsetWriter(w.file, 0), binary.LittleEndian, &w.copied); err != nil {
		return 0, fmt.Errorf("note the position: %w", err)
	}
	return len(record), nil
}
