package docker

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/reconcile/reconcile/plugins/awake"
	"github.com/reconcile/reconcile/plugins/driver"
)

// The statuses of a container that died of SIGKILL, and of SIGTERM.
const (
	killedCode     = 128 + 9
	terminatedCode = 128 + 15
)

// task is a container that has been started.
type task struct {
	d         *docker
	id        string
	container string
	pid       int
	startedAt time.Time

	// stopSignal is the image's, if it names one.
	stopSignal string

	init   bool        // process 1 is the daemon's, and the task's program its child
	forced atomic.Bool // the timeout of a stop has passed

	stopped atomic.Bool // the engine has asked for its end
	cutOff  atomic.Bool // it is being ended because its network has

	network string // the ID of its group's, if it is in one
	files   *mountedFiles

	// done is closed when the container has exited and its output is in the logs.
	done chan struct{}
	exit driver.Exit
}

func (d *docker) adopt(id string, found container.InspectResponse) *task {
	t := &task{
		d: d, id: id, container: found.ID, pid: found.State.Pid,
		startedAt: parseTime(found.State.StartedAt), stopSignal: found.Config.StopSignal, done: make(chan struct{}),
	}
	t.init = found.HostConfig != nil && found.HostConfig.Init != nil && *found.HostConfig.Init
	t.network, t.files = found.Config.Labels[labelNetwork], d.mountedFiles(found.Config.Labels)
	d.workers.Go(func() { t.watch(found.Config) })
	return t
}

// watch copies the container's output until it exits or the driver closes.
func (t *task) watch(config *container.Config) {
	ctx := t.d.ctx
	logs, err := openLogs(t, config)
	if err != nil {
		t.d.log.Warn("cannot keep a task's output", "task", config.Labels[labelTask], "error", err)
	}
	var follower sync.WaitGroup
	following, stopFollowing := context.WithCancel(ctx)
	if logs != nil {
		defer logs.close()
		follower.Go(func() { logs.follow(following) })
	}
	if t.files != nil {
		follower.Go(func() { t.files.follow(following) })
	}
	if holder := config.Labels[labelHolder]; holder != "" {
		follower.Go(func() { t.endWithNetwork(following, holder, config.Labels[labelTask]) })
	}
	for retry := (backoff{}); ctx.Err() == nil; retry.pause(ctx) {
		if t.exit, err = t.awaitExit(ctx); err == nil {
			t.exit.Forced = t.forced.Load() && t.exit.Code == killedCode
			if t.cutOff.Load() && t.exit.Code == 0 {
				t.exit.Code = terminatedCode // it has not finished its work
			}
			break
		}
		if ctx.Err() == nil && retry.first() {
			t.d.log.Warn("lost sight of a container, and will keep trying", "task", config.Labels[labelTask], "error", err)
		}
	}
	stopFollowing()
	follower.Wait()
	if logs != nil {
		logs.finish(ctx)
	}
	if ctx.Err() == nil {
		close(t.done)
	}
}

func (t *task) awaitExit(ctx context.Context) (driver.Exit, error) {
	// A wait on a container that has been removed fails, and inspect tells why.
	var waitErr error
	waiting := t.d.api.ContainerWait(ctx, t.container, client.ContainerWaitOptions{Condition: container.WaitConditionNotRunning})
	select {
	case <-waiting.Result:
	case waitErr = <-waiting.Error:
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := t.d.inspect(ctx, t.id, t.container)
	switch {
	case errors.Is(err, driver.ErrGone):
		return driver.Exit{Code: -1, At: time.Now()}, nil
	case err != nil:
		return driver.Exit{}, err
	case alive(found.State):
		return driver.Exit{}, errors.Join(errors.New("the wait ended before the container did"), waitErr)
	}
	exit := driver.Exit{Code: found.State.ExitCode, At: parseTime(found.State.FinishedAt)}
	// The flag is also set if the kernel killed a child that the task could do without.
	exit.OutOfMemory = found.State.OOMKilled && exit.Code == killedCode
	if exit.At.IsZero() {
		exit.At = time.Now()
	}
	return exit, nil
}

// alive allows for Podman, to which a paused or stopping container is not running.
func alive(s *container.State) bool { return s.Running || s.Paused || s.Status == "stopping" }

func (t *task) wait(ctx context.Context) error {
	select {
	case <-t.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// running asks the daemon, since the watcher may not have heard yet.
func (t *task) running(ctx context.Context) (bool, error) {
	select {
	case <-t.done:
		return false, nil
	default:
	}
	found, err := t.d.inspect(ctx, t.id, t.container)
	if errors.Is(err, driver.ErrGone) {
		return false, nil
	}
	return err == nil && alive(found.State), err
}

func (t *task) status(ctx context.Context) (driver.Status, error) {
	encoded, err := json.Marshal(handle{Format: handleFormat, Container: t.container, Task: t.id, PID: t.pid})
	if err != nil {
		return driver.Status{}, err
	}
	status := driver.Status{Handle: encoded, PID: t.pid, StartedAt: t.startedAt}
	if running, err := t.running(ctx); running || err != nil {
		return status, err
	}
	if err := t.wait(ctx); err != nil {
		return driver.Status{}, err
	}
	status.Exit = new(t.exit)
	return status, nil
}

func (t *task) signal(ctx context.Context, signal string) error {
	_, err := t.d.api.ContainerKill(ctx, t.container, client.ContainerKillOptions{Signal: signal})
	if err == nil {
		return nil
	}
	return t.explain(ctx, "send "+signal, err)
}

// explain gives a kind to the error of a call on the container. Daemons differ
// in how they say that it is not running.
func (t *task) explain(ctx context.Context, what string, err error) error {
	if running, unsure := t.running(ctx); unsure == nil && !running {
		return driver.ErrGone
	}
	if errdefs.IsInvalidArgument(err) {
		return driver.Errorf(driver.ErrFatal, "%s: %w", what, err)
	}
	return driver.Errorf(driver.ErrRetry, "%s: %w", what, err)
}

// askToStop signals the programs under a shell wrapper, if there is one, and the main
// process once they have ended.
func (t *task) askToStop(ctx context.Context, signal string) error {
	await := t.signalWrapped(ctx, signal)
	if await == nil {
		return t.signal(ctx, signal)
	}
	t.d.workers.Go(func() {
		await(t.d.ctx)
		ctx, cancel := awake.WithTimeout(t.d.ctx, callTimeout)
		defer cancel()
		_ = t.signal(ctx, signal) // it has usually ended, and is killed otherwise
	})
	return nil
}

// killAfter kills the container if it has not exited in time.
func (t *task) killAfter(timeout time.Duration) {
	for retry := (backoff{}); ; timeout = time.Second + retry.next() {
		patience, stop := awake.WithTimeout(t.d.ctx, timeout)
		select {
		case <-t.done:
		case <-patience.Done():
		}
		if stop(); !awake.Expired(patience) {
			return
		}
		t.forced.Store(true)
		ctx, cancel := context.WithTimeout(t.d.ctx, callTimeout)
		if err := t.signal(ctx, "SIGKILL"); err != nil {
			t.d.log.Debug("cannot kill a container", "id", t.id, "error", err)
		}
		cancel()
	}
}

// backoff is a pause that doubles from 100 ms to 5 s.
type backoff struct{ last time.Duration }

func (b *backoff) first() bool { return b.last == 0 }

func (b *backoff) next() time.Duration {
	b.last = min(max(2*b.last, 100*time.Millisecond), 5*time.Second)
	return b.last
}

func (b *backoff) pause(ctx context.Context) {
	select {
	case <-time.After(b.next()):
	case <-ctx.Done():
	}
}
