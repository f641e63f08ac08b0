package external

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/driver"
)

const (
	// tick is the unit of times in /proc on every architecture that Go runs on.
	tick = 10 * time.Millisecond

	// stampLag is how far a file's time may be behind the clock.
	stampLag = 2 * tick
)

// pidFile is a service that is found by the file in which it leaves its process ID.
type pidFile struct {
	path       string
	runRestart func(context.Context) error

	mu sync.Mutex
	// vouched is the last process that was found to be the file's. It stays so if the clock is
	// then set forward, which makes every process look younger than its files.
	vouched process
}

// process is one process for good: an ID is used again, but not with the same start.
type process struct {
	pid     int
	ticks   int64 // from the boot to its start
	started time.Time
}

func (f *pidFile) look(context.Context) sighting {
	handle, p, err := f.open()
	if err != nil {
		return sighting{down: err.Error()}
	}
	_ = handle.Release()
	return sighting{pid: p.pid, started: p.started}
}

// open returns the process that the file names, if that is the one which it was written for.
func (f *pidFile) open() (*os.Process, process, error) {
	pid, written, owners, err := readPIDFile(f.path)
	if err != nil {
		return nil, process{}, err
	}
	// The handle comes first. If its process still lives when it is signalled, all that
	// is read in between was of that process.
	handle, err := os.FindProcess(pid)
	if err != nil {
		return nil, process{}, err
	}
	p, err := f.vouchFor(pid, written, owners)
	if err != nil {
		_ = handle.Release()
		return nil, process{}, fmt.Errorf("%s names process %d, %w", f.path, pid, err)
	}
	return handle, p, nil
}

func (f *pidFile) vouchFor(pid int, written time.Time, owners []int) (process, error) {
	p, uid, err := inspect(pid)
	if err != nil {
		return p, err
	}
	// Otherwise a service's user could have the engine signal any process of the host.
	for _, owner := range owners {
		if owner != 0 && owner != uid && owner != os.Geteuid() {
			return p, fmt.Errorf("which is of user %d, but the file belongs to user %d", uid, owner)
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.vouched.pid == p.pid && f.vouched.ticks == p.ticks {
		return f.vouched, nil
	}
	// After a boot with the clock behind, every process would look older than a stale file.
	if written.After(time.Now().Add(stampLag)) {
		return p, errors.New("which may be another program, as the file is dated in the future")
	}
	if written.Nanosecond() == 0 {
		written = written.Add(time.Second) // its file system may keep no more
	}
	if p.started.After(written.Add(stampLag)) {
		return p, errors.New("which started after the file was written, and so is another program")
	}
	f.vouched = p
	return p, nil
}

// readPIDFile returns the ID in a file, when it was written, and the users who decide what it says.
func readPIDFile(path string) (pid int, written time.Time, owners []int, err error) {
	link, err := os.Lstat(path)
	var file *os.File
	if err == nil {
		file, err = os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return 0, written, nil, fmt.Errorf("there is no %s", path)
	} else if err != nil {
		return 0, written, nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	switch {
	case err != nil:
		return 0, written, nil, err
	case !info.Mode().IsRegular():
		return 0, written, nil, fmt.Errorf("%s is not a regular file", path)
	case info.Mode()&0o002 != 0:
		return 0, written, nil, fmt.Errorf("%s is not trusted, as any user may write to it", path)
	}
	text, err := io.ReadAll(io.LimitReader(file, 64))
	if err != nil {
		return 0, written, nil, err
	}
	pid, ok := parsePID(text)
	if !ok {
		return 0, written, nil, fmt.Errorf("%s does not begin with the ID of a service's process", path)
	}
	for _, of := range []fs.FileInfo{link, info} {
		owners = append(owners, int(of.Sys().(*syscall.Stat_t).Uid))
	}
	return pid, info.ModTime(), owners, nil
}

// parsePID reads the first line, after which PostgreSQL has more. It refuses 1: that is what a
// service in a container writes, and here it is init.
func parsePID(text []byte) (int, bool) {
	line, _, _ := bytes.Cut(bytes.TrimPrefix(text, []byte("\ufeff")), []byte("\n"))
	pid, err := strconv.ParseUint(string(bytes.TrimSpace(line)), 10, 31)
	return int(pid), err == nil && pid > 1
}

var errEnded = errors.New("which has ended")

// inspect returns a live process and its user.
func inspect(pid int) (p process, uid int, err error) {
	dir := "/proc/" + strconv.Itoa(pid)
	stat, statErr := os.ReadFile(dir + "/stat")
	status, err := os.ReadFile(dir + "/status")
	if statErr != nil || err != nil {
		return p, 0, errEnded
	}
	// The name before them may hold anything.
	const stateField, startField = 0, 19
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= startField || fields[stateField] == "Z" || !bytes.Contains(status, fmt.Appendf(nil, "\nTgid:\t%d\n", pid)) {
		return p, 0, errEnded
	}
	_, ids, _ := bytes.Cut(status, []byte("\nUid:"))
	if _, err := fmt.Sscan(string(ids), &uid); err != nil {
		return p, 0, fmt.Errorf("whose user cannot be read: %w", err)
	}
	ticks, err := strconv.ParseInt(fields[startField], 10, 64)
	// In this order, so that a pause between the two makes the process look older.
	now, uptime := time.Now().Round(0), new(unix.Timespec)
	if err = errors.Join(err, unix.ClockGettime(unix.CLOCK_BOOTTIME, uptime)); err != nil {
		return p, 0, fmt.Errorf("whose start cannot be read: %w", err)
	}
	return process{pid, ticks, now.Add(time.Duration(ticks)*tick - time.Duration(uptime.Nano()))}, uid, nil
}

func (f *pidFile) signal(_ context.Context, signal syscall.Signal) error {
	handle, p, err := f.open()
	if err != nil {
		return sighting{down: err.Error()}.gone()
	}
	defer func() { _ = handle.Release() }()
	if err = handle.Signal(signal); errors.Is(err, os.ErrProcessDone) {
		return driver.ErrGone
	} else if err != nil {
		return fmt.Errorf("process %d: %w", p.pid, err)
	}
	return nil
}

func (*pidFile) reload(context.Context) error {
	return driver.Errorf(driver.ErrUnsupported, "only a systemd unit can be reloaded")
}

// restart waits for the service to be back, as the command may return before a daemon has
// written its file.
func (f *pidFile) restart(ctx context.Context) error {
	if err := f.runRestart(ctx); err != nil {
		return err
	}
	for {
		seen := f.look(ctx)
		if seen.down == "" {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("after restart_command, %s", seen.down)
		case <-time.After(50 * time.Millisecond):
		}
	}
}
