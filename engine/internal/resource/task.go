package resource

import (
	"crypto/sha256"
	"encoding/binary"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/jobspec"
)

// Task is one instance of a task, as the resources that serve it see it.
type Task struct {
	Address loop.Address // JOB/GROUP.INDEX/TASK
	Label   string       // the shortest ending of Address that people need

	Job      *jobspec.Job
	Group    *jobspec.Group
	Spec     *jobspec.Task // resolved for Instance
	Instance jobspec.Instance

	// AsFirstReleased returns Spec as the first release resolved it, or nil. A record
	// that was made from that is up to date: an upgrade is no change to the task.
	AsFirstReleased func() *jobspec.Task

	Dir   taskdir.Dir
	Owner taskdir.Owner

	// These are as its driver says.
	Container, Confined bool

	// Login holds HOME, USER and LOGNAME, which the job's variables override.
	Login map[string]string

	Runner Runner

	// Writers gives the address of the resource that writes a file, by its
	// absolute path, for all the tasks of the group's instance.
	Writers map[string]loop.Address

	// Tree is its input that writes a tree of files, if it has one, and InTree is as that declares.
	Tree   loop.Address
	InTree func(rel string) bool

	// EnvWriters does the same for the variables that hold a token.
	EnvWriters map[string]loop.Address

	// Installs has those of each of its inputs that has any.
	Installs map[loop.Address][]Install

	// Rolls says that its instances take turns to restart, and AfterRerun that it follows a
	// task with rerun. See [Task.Defers].
	Rolls, AfterRerun bool

	mu       sync.Mutex
	prepared bool
	lastFrom time.Time
}

// Input is a resource that a task is given. Its node's output is a [Value].
type Input struct {
	loop.Spec
	Change jobspec.ChangeMode

	// Paths are the files that it writes, relative to the task directory.
	Paths []string

	// These are as in its [Declaration].
	ForDriver bool
	Served    bool
	Confirms  []jobspec.Confirm

	// InEnv is set if it adds to the task's environment, and EnvName if it adds
	// the one variable of that name.
	InEnv   bool
	EnvName string
}

// Child returns the address of one of the task's resources.
func (t *Task) Child(kind, name string) loop.Address { return t.Address.Child(kind, name) }

// Shorten returns an address as it reads from within the task.
func (t *Task) Shorten(address loop.Address) string { return address.Below(t.Address) }

// Prepare creates the task's directories, the first time that it is called.
func (t *Task) Prepare(files taskdir.FS) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.prepared {
		return nil
	}
	err := files.Create(t.Dir, t.Owner)
	t.prepared = err == nil
	return err
}

// Secret returns a file that only the task's user can read.
func (t *Task) Secret(path string, data []byte) taskdir.File {
	return taskdir.File{Path: path, Data: data, Mode: 0o600, Owner: t.Owner}
}

// Public returns a file that anyone who can reach it may read.
func (t *Task) Public(path string, data []byte) taskdir.File {
	return taskdir.File{Path: path, Data: data, Mode: 0o644, Owner: t.Owner}
}

// KeepOutput saves what a failed command printed, and returns words that say where.
// It may quote the secrets that the command was checking, so it goes in no error.
func (t *Task) KeepOutput(files taskdir.FS, name string, output []byte) string {
	if len(output) == 0 {
		return ""
	}
	f := t.Secret("secrets/."+name+".log", output)
	if _, err := files.Put(t.Dir, taskdir.Files{List: []taskdir.File{f}}); err != nil {
		return ""
	}
	return "; its output is in " + t.Dir.Abs(f.Path)
}

// A renewal comes early by at most a tenth of its period: half of that is jitter,
// and half is the room that PeriodStart takes.
const earlyShare = 0.05

// room is how long before an issuance its period may start.
func room(period time.Duration) time.Duration { return min(Scale(period, earlyShare), time.Minute) }

// PeriodStart returns the time from which a renewal period counts. Inputs that
// are issued within a moment of each other get the same one, so that they fall
// due together again and cost the task one action.
func (t *Task) PeriodStart(now time.Time, period time.Duration) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	if Elapsed(now, t.lastFrom, room(period)) || now.Before(t.lastFrom) {
		t.lastFrom = now
	}
	return t.lastFrom
}

// FitStart returns the start of a period that an edit may have shortened, and with it
// the room that from was chosen in.
func FitStart(from, issued time.Time, period time.Duration) time.Time {
	if earliest := issued.Add(-room(period)); from.Before(earliest) {
		return earliest
	}
	return from
}

// RenewAt returns when a period ends, less the task's jitter. That is the same
// share for all of a task's inputs, and differs between tasks.
func (t *Task) RenewAt(from time.Time, period time.Duration) time.Time {
	sum := sha256.Sum256([]byte(t.Instance.AllocID + "/" + t.Spec.Name))
	return from.Add(Scale(period, 1-earlyShare*fraction(binary.BigEndian.Uint64(sum[:]))))
}

// Patience returns how long a change noticed at since may be held back, which is
// d, or a quarter of the life then left in what it replaces if that is less.
func Patience(d time.Duration, since, expires time.Time) time.Duration {
	if expires.IsZero() {
		return d
	}
	return max(0, min(d, expires.Sub(since)/4))
}

// SettleTime is Patience for inputs that are changing together. Once what they
// replace has expired, as after a sleep, haste saves nothing and costs more actions.
func SettleTime(d time.Duration, since, expires time.Time) time.Duration {
	if !since.Before(expires) {
		return d
	}
	return Patience(d, since, expires)
}

// Scale multiplies a duration.
func Scale(d time.Duration, by float64) time.Duration { return time.Duration(float64(d) * by) }
