package external

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/account"
	"github.com/reconcile/reconcile/plugins/driver"
)

const (
	maxOutput   = 4096
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// command prepares a program to run with a task's user, environment and folder. When ctx
// ends, it is killed with its process group.
func command(ctx context.Context, task driver.Task, argv []string) (*exec.Cmd, error) {
	program, err := lookPath(task, argv[0])
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, program, argv[1:]...)
	cmd.Dir, cmd.Env = task.Dir, append([]string{}, task.Env...) // nil would give it ours
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.SysProcAttr.Credential, err = credential(task.User)
	return cmd, err
}

func credential(user string) (*syscall.Credential, error) {
	if user == "" {
		return nil, nil
	}
	a, err := account.Lookup(user)
	switch {
	case err != nil:
		return nil, driver.Errorf(driver.ErrFatal, "%w", err)
	case a.UID == os.Geteuid() && !a.GroupStated:
		return nil, nil
	case a.GID < 0:
		a.GID = a.UID // never the driver's own, which may be root's
	}
	c := &syscall.Credential{Uid: uint32(a.UID), Gid: uint32(a.GID)}
	for _, gid := range a.Groups() {
		c.Groups = append(c.Groups, uint32(gid))
	}
	return c, nil
}

// lookPath finds a bare name by the task's PATH, then in local/, and then in its directory.
func lookPath(task driver.Task, name string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	path := defaultPath
	for _, entry := range task.Env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			path = value
		}
	}
	for _, dir := range append(slices.DeleteFunc(filepath.SplitList(path), filepath.IsLocal), filepath.Join(task.Dir, "local"), task.Dir) {
		if found, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(found) {
			return found, nil
		}
	}
	return "", driver.Errorf(driver.ErrFatal, "%s is not on the task's PATH, or in its directory", name)
}

// reap waits for a command, and returns how it ended.
func reap(cmd *exec.Cmd) (driver.RunResult, error) {
	if err := cmd.Wait(); cmd.ProcessState == nil {
		return driver.RunResult{}, err
	}
	result := driver.RunResult{Code: cmd.ProcessState.ExitCode()}
	if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		result.Signal = unix.SignalName(status.Signal())
	}
	return result, nil
}

// script runs a command that may leave a daemon behind. Its output goes to a file with no name:
// a pipe would keep us waiting for that daemon, and then kill it with SIGPIPE.
func (d *externalDriver) script(ctx context.Context, task driver.Task, argv []string) (driver.ScriptResult, error) {
	cmd, err := command(ctx, task, argv)
	if err != nil {
		return driver.ScriptResult{}, err
	}
	output, err := os.CreateTemp(d.stateDir, "output")
	if err != nil {
		return driver.ScriptResult{}, err
	}
	defer output.Close()
	if err := os.Remove(output.Name()); err != nil {
		return driver.ScriptResult{}, err
	}
	cmd.Stdout, cmd.Stderr = output, output
	if err := cmd.Start(); err != nil {
		return driver.ScriptResult{}, driver.Errorf(driver.ErrFatal, "%w", err)
	}
	result, err := reap(cmd)
	if err != nil {
		return driver.ScriptResult{}, err
	}
	text, err := io.ReadAll(io.NewSectionReader(output, 0, maxOutput))
	return driver.ScriptResult{Code: result.Code, Output: text}, err
}

func (d *externalDriver) Script(ctx context.Context, id string, argv []string) (driver.ScriptResult, error) {
	t, err := d.held(id)
	if err != nil {
		return driver.ScriptResult{}, err
	}
	return d.script(ctx, t.Task, argv)
}

// restarter returns what runs a task's restart_command.
func (d *externalDriver) restarter(task driver.Task, argv []string) func(context.Context) error {
	return func(ctx context.Context) error {
		if len(argv) == 0 {
			return driver.Errorf(driver.ErrUnsupported, "the task has no restart_command")
		}
		result, err := d.script(ctx, task, argv)
		switch {
		case err != nil:
			return fmt.Errorf("restart_command: %w", err)
		case result.Code == 0:
			return nil
		case result.Code < 0:
			return errors.New("restart_command was killed")
		}
		// It may quote a secret from the service's files, so it goes in no error.
		kept := filepath.Join(d.stateDir, "restart_command."+strings.ReplaceAll(task.Name, "/", ".")+".log")
		if len(result.Output) == 0 || os.WriteFile(kept, result.Output, 0o600) != nil {
			return fmt.Errorf("restart_command exited with status %d", result.Code)
		}
		return fmt.Errorf("restart_command exited with status %d; its output is in %s", result.Code, kept)
	}
}

// Run runs a template's verify, which leaves nothing of its process group behind.
func (d *externalDriver) Run(ctx context.Context, task driver.Task, c driver.Command) (driver.RunResult, error) {
	if c.Staged != nil {
		c.Argv, task.Env = c.WithStaged(task.Env, c.Staged.Path)
	}
	limited := ctx
	if c.Timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, c.Timeout)
		defer cancel()
	}
	cmd, err := command(limited, task, c.Argv)
	if err != nil {
		return driver.RunResult{}, err
	}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = c.Stdout, c.Stderr, time.Second
	if err := cmd.Start(); err != nil {
		return driver.RunResult{}, driver.Errorf(driver.ErrFatal, "%w", err)
	}
	// Until the leader is reaped, no other process can have its group's number.
	for errors.Is(unix.Waitid(unix.P_PID, cmd.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		continue
	}
	_ = cmd.Cancel()
	result, err := reap(cmd)
	result.TimedOut = result.Code != 0 && limited.Err() != nil
	return result, errors.Join(err, ctx.Err())
}
