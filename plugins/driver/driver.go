// Package driver is the SDK for task drivers. A driver is a program that
// implements [Driver] and hands it to [Serve].
//
// One driver process serves all of its tasks and outlives the engine. Either
// can be killed at any moment, so every method may be called again with the
// same arguments, and concurrently with calls for other tasks.
package driver

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/go-hclog"
)

// Driver runs tasks. The engine picks each task's ID and never uses one twice.
type Driver interface {
	// Start starts a task. Called again with the same ID, even in a later driver
	// process, it starts nothing and reports on the task that it started.
	Start(ctx context.Context, task Task) (Status, error)

	// Recover reports on a task, and adopts it if an earlier driver process
	// started it. The handle is empty if the engine never saw Start return. It
	// returns ErrGone if the task does not exist; any other error means that the
	// driver cannot tell.
	Recover(ctx context.Context, id string, handle []byte) (Status, error)

	// Wait returns when the task has exited.
	Wait(ctx context.Context, id string) (Exit, error)

	// Signal sends a signal, named as "SIGHUP", to the task's main process. It
	// returns ErrGone if that no longer runs.
	Signal(ctx context.Context, id, signal string) error

	// Stop sends the signal to the main process, kills whatever is left of the
	// task after the timeout, and returns once nothing is. It should see that a
	// program under a shell gets the signal too. The signal is empty only for a
	// driver with [Capabilities.StopSignal].
	Stop(ctx context.Context, id, signal string, timeout time.Duration) error

	// Forget ends anything that is left of a task and drops all record of it,
	// but for its logs. An unknown ID is no error. It may also be called with the
	// ID of a [Network], once no task will join that again.
	Forget(ctx context.Context, id string) error
}

// Scripter is a [Driver] that can run a command in the context of a task.
type Scripter interface {
	// Script runs a command, and kills it when ctx ends, as that does at the script's
	// timeout. It returns [ErrNotRun] if the time went by through no fault of the script's.
	Script(ctx context.Context, id string, argv []string) (ScriptResult, error)
}

// The kinds of error that keep their identity across the RPC. Wrap one to add
// detail. An error of no kind is treated as ErrRetry.
var (
	// ErrGone says that the task does not exist.
	ErrGone = errors.New("task is gone")
	// ErrUnsupported says that the driver cannot do this at all.
	ErrUnsupported = errors.New("not supported by this driver")
	// ErrRetry says that the call may succeed later, and may have taken effect.
	ErrRetry = errors.New("temporary failure")
	// ErrFatal says that the call took no effect, and will fail again as it stands.
	ErrFatal = errors.New("permanent failure")
)

// ErrNotRun is an [ErrRetry] for a script that could not be started or watched, as when
// a daemon hangs. Any other error after the timeout counts as the script's timing out.
var ErrNotRun = Errorf(ErrRetry, "the script could not be run")

// Plugin is a driver that has not been opened yet.
type Plugin struct {
	Info Info

	// Open is called once, before the first task call. Validating a job file
	// needs Info only, and never opens the driver. If Open fails, the next task
	// call tries it again. Its context lasts as long as the driver is served. A
	// Driver that is an [io.Closer] is closed before Serve returns.
	Open func(ctx context.Context, env Env) (Driver, error)
}

// Env is what a driver process is given to work with.
type Env struct {
	// StateDir is a private folder that outlives the driver process. Only one
	// process has it at a time.
	StateDir string

	// Key is a secret for sealing what goes in StateDir, and must never be stored.
	// It lasts as long as the engine's store, and may be empty.
	Key []byte

	// Logger writes to the driver's log file. Warnings and errors also reach the
	// engine's log.
	Logger hclog.Logger
}

// Info describes a driver.
type Info struct {
	Name         string
	Version      string
	Capabilities Capabilities

	// Options is the schema of the task's config block.
	Options []Option

	// CheckConfig, if set, judges the values of a config block when a job is validated.
	// Only the task's Config is set. It must not look at the host, which may not be the
	// one that runs the job. It returns a [BadOption], or several in [errors.Join].
	CheckConfig func(Task) error

	// Requirements lists the actions that work only with certain options.
	Requirements []Requirement

	// Unsupported names options that a driver of this name has elsewhere. A job
	// that sets one is told so, rather than told of a spelling mistake.
	Unsupported []string

	// DefaultUser is whom a task with no user runs as. Empty means the driver's own.
	DefaultUser string

	// Confined says that tasks cannot reach their user's home directory. HOME then
	// names the task directory.
	Confined bool

	// Sample gives the conformance suite a config, as JSON, in which the
	// string "{{script}}" stands for a POSIX shell script to run.
	Sample []byte
}

// Capabilities says what a driver can do, so that a job that asks for more
// fails validation.
type Capabilities struct {
	Signals bool
	Scripts bool

	// Run says that the driver is a [Runner].
	Run bool

	// Exec says that the driver is an [Execer].
	Exec bool

	// Container says that tasks have a file system and users of their own, and
	// see their directories at /local, /secrets and /alloc.
	Container bool

	// StopSignal says that a task can have a stop signal of its own, as an image
	// does. Stop is then given an empty signal, and not SIGTERM, if the job names none.
	StopSignal bool

	// These say that the driver heeds the fields of [Task] that have their names.
	Mounts, Limits, Network, SecretsDir bool

	// External says that a task stands for a service that others start, and that the driver
	// is a [Controller]. Start takes the service up and Stop lets go of it; neither touches
	// it. The task lasts through the service's restarts, so Wait also returns when the
	// [Status] has changed. The driver exits with its engine, and the handle is all that it keeps.
	External bool
}

// Option is one attribute of a config block, or of an object inside it.
type Option struct {
	Name     string
	Type     Type
	Required bool
}

// Type is the type of an option.
type Type struct {
	Kind   Kind
	Elem   *Type    // of a list or map
	Fields []Option // of an object

	// Duration says that a string is one such as "30s".
	Duration bool
}

// Kind is the outermost shape of a [Type].
type Kind int

// The kinds of type.
const (
	String Kind = iota + 1
	Number
	Bool
	List
	Map
	Object
)

// Task is everything that a driver needs to start a task.
type Task struct {
	// ID is unique to this start, and holds only letters, digits and dashes.
	ID string

	// Name is the task's address, for people to read.
	Name string

	// Config is the config block as a JSON object that fits Info.Options.
	Config []byte

	// Env is the task's whole environment, as NAME=VALUE.
	Env  []string
	User string

	// Dir is the task directory, which holds local/, secrets/ and tmp/. AllocDir
	// is shared with the other tasks of the group's instance. Both exist.
	Dir      string
	AllocDir string

	// SecretsDir is where secrets/ is, if not in Dir, which then has a link to it that the
	// task can replace. No task can change its parent, where the driver may keep files while
	// the task runs. The folder above that holds the secrets of all tasks. See [Task.Secrets].
	SecretsDir string

	Ports []Port
	Logs  Logs

	// RegistryAuth holds the paths of the task's Docker config.json files.
	RegistryAuth []string

	// Address is the host's IP address on which Ports are reached. Empty means 127.0.0.1.
	Address string

	// Each of these is set only for a driver that has the capability of its name.
	Mounts  []Mount
	Limits  Limits
	Network *Network
}

// Port is a host port that the task's group was given.
type Port struct {
	Label string
	Host  int
	To    int // the port inside a container; 0 for the same
}

// Logs says where a task's output goes: to the files stdout.N and stderr.N in
// Dir, where N counts up from 0 and carries on from the task's earlier starts.
// A file ends between lines. The driver creates Dir, for its own user alone.
// An empty Dir discards the output.
type Logs struct {
	Dir          string
	MaxFiles     int
	MaxFileBytes int64

	// Root is a folder above Dir that no task can replace, and that no link below
	// it may lead out of. Empty means Dir's parent. [Serve] fills it in.
	Root string
}

// Status is what a driver knows of a task.
type Status struct {
	// Handle is whatever a later driver process needs to find the task again.
	Handle    []byte
	PID       int
	StartedAt time.Time

	// Exit is nil while the task runs.
	Exit *Exit

	// Down says why an external service is not running. While it is, PID and StartedAt are
	// those of its present process. They are zero for a task that names none.
	Down string
}

// Exit is how a task ended.
type Exit struct {
	// Code is the exit status, or -1 if the task died by Signal or the driver
	// could not learn it.
	Code   int
	Signal string
	At     time.Time

	// Forced says that the timeout of a Stop passed, and some process had to be killed.
	Forced bool

	// OutOfMemory says that the kernel killed the task for want of memory.
	OutOfMemory bool
}

// ScriptResult is how a script ended.
type ScriptResult struct {
	Code int

	// Output is the start of its standard output and error, 4 KiB at most.
	Output []byte

	// TimedOut says that it was killed at its timeout. [Serve] fills it in.
	TimedOut bool
}
