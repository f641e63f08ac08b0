// Package process is all of a driver whose tasks are processes on this host,
// but for the function that turns a task's config into a command.
//
// A task's process writes its own identity to disk before it may exec, so no
// crash leaves one that the next driver process cannot find. It leads a session
// of its own, starts with default signal handling, and writes to FIFOs that
// outlive the driver. When it ends by itself, whatever it left behind is killed.
// When it is stopped, the rest of the task gets the signal and the time too.
//
// If a folder above a task's directories is closed to its user, the process sees
// one in its place that holds only the way to them.
//
// A task with limits gets cgroups of its own, where the host delegates any.
//
// Tasks need Linux 5.4 or later on a 64-bit machine.
package process

import (
	"context"
	"os"

	"golang.org/x/net/bpf"

	"github.com/reconcile/reconcile/plugins/driver"
)

// Command is what a task runs.
type Command struct {
	// Path is the program. Unless absolute, it is looked for in the task's local/,
	// in the task directory, and then by the task's PATH or, if it holds a slash,
	// in Dir.
	Path string
	Args []string

	// Env holds NAME=VALUE entries that are added to the task's, and override them.
	Env []string

	// Dir is the working directory: absolute, or relative to the task directory.
	Dir string

	// Confine, if set, is called for the task's process, for each of its scripts,
	// and for each command that is run as the task would run.
	Confine func(Launch) (Sandbox, error)

	// View, if set, is called for the task's process and for each command that is run as
	// the task would run. If the host allows no mount namespace, refusal says why. The
	// process then starts without a view, and an error is only a warning, unless it is
	// [driver.ErrFatal]. A view needs Linux 5.12.
	View func(refusal error) (View, error)
}

// Launch describes a process that is about to be confined.
type Launch struct {
	// UID is the user that it will run as.
	UID int

	// Script says that it is a script or another command, and not the task itself.
	Script bool

	// Output holds the FIFOs behind a task's /dev/stdout and /dev/stderr.
	Output []*os.File

	// Terminal is the controlling terminal of a command that has one.
	Terminal *os.File

	// StateDir is the driver's own, which lies in the engine's data directory.
	StateDir string

	// Layout is nil unless the process has a [View].
	Layout *Layout
}

// Sandbox is what a process is confined by. Any sandbox, even an empty one, also
// drops all capabilities and sets no_new_privs.
type Sandbox struct {
	// Ruleset is a Landlock ruleset, or nil. It is closed after use.
	Ruleset *os.File

	// Inside holds the rules that the process itself adds to Ruleset.
	Inside []PathRule

	// Filter is a seccomp program, or empty.
	Filter []bpf.RawInstruction

	// RelaySignals is for a Ruleset that keeps signals within the sandbox. A script
	// has a sandbox of its own, so the driver sends for it the signals that it aims
	// at its task's processes.
	RelaySignals bool
}

// Plugin returns a driver that runs what command returns, with the capabilities
// for signals, scripts, limits, Run and Exec filled in. command is called when a task starts
// and before each of its other commands, with Task.User already set to any default.
func Plugin(info driver.Info, command func(driver.Task) (Command, error)) driver.Plugin {
	info.Capabilities = driver.Capabilities{
		Signals: true, Scripts: true, Run: true, Exec: true, Limits: true,
		Mounts: info.Capabilities.Mounts, SecretsDir: info.Capabilities.SecretsDir,
	}
	return driver.Plugin{
		Info: info,
		Open: func(_ context.Context, env driver.Env) (driver.Driver, error) {
			return open(env, info.DefaultUser, command)
		},
	}
}
