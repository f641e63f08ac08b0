// Package docker is the docker and podman drivers, which run tasks as containers over
// the Docker API. Podman serves that API too.
//
// The daemon is the record of what runs: a container is named after its task's
// ID, and its labels hold what a later driver process needs to adopt it. The
// driver itself stores a file for each container that it has asked for, which says
// how far its output has been copied.
package docker

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/hashicorp/go-hclog"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/reconcile/reconcile/plugins/driver"
)

const (
	namePrefix = "reconcile-"

	labelID   = "reconcile.id"
	labelTask = "reconcile.task"
	labelLogs = "reconcile.logs.v1" // a logTarget

	handleFormat = 1

	// callTimeout bounds a call to the daemon that no caller is waiting on.
	callTimeout = time.Minute
)

// Plugin returns the docker driver. It finds the daemon by DOCKER_HOST and its relatives.
func Plugin() driver.Plugin {
	return dockerDialect.plugin(driver.Info{
		Name:    "docker",
		Options: driver.OptionsOf[config](),
		Unsupported: []string{
			"advertise_ipv6_address", "container_exists_attempts", "cpu_cfs_period", "cpu_hard_limit", "isolation", "load",
		},
	})
}

// dialect is what sets the docker and podman drivers apart.
type dialect struct {
	decode    func(driver.Task) (config, error)
	connect   func() (*client.Client, error)
	authFiles func() []string // where the host's logins are, best first
	sockets   func() string   // if set, the daemons that a task can choose by name
}

var dockerDialect = dialect{
	decode: func(spec driver.Task) (c config, err error) {
		err = spec.Decode(&c)
		return c, err
	},
	connect:   func() (*client.Client, error) { return client.New(client.FromEnv) },
	authFiles: dockerAuthFiles,
}

func (l dialect) plugin(info driver.Info) driver.Plugin {
	info.Version, info.CheckConfig = "1.0.0", l.checkConfig
	info.Capabilities = driver.Capabilities{
		Signals: true, Scripts: true, Run: true, Exec: true, Container: true, StopSignal: true,
		Mounts: true, Limits: true, Network: true, SecretsDir: true,
	}
	info.Sample, _ = json.Marshal(map[string]any{ // strings always encode
		"image":      cmp.Or(os.Getenv("RECONCILE_DOCKER_SAMPLE_IMAGE"), "busybox"),
		"entrypoint": []string{"/bin/sh", "-c"},
		"args":       []string{"{{script}}"},
	})
	return driver.Plugin{
		Info: info,
		Open: func(_ context.Context, env driver.Env) (driver.Driver, error) {
			api, err := l.connect()
			if err != nil {
				return nil, err
			}
			if l.sockets == nil {
				return l.open(api, env), nil
			}
			return openSockets(l.open(api, env), l.sockets()), nil
		},
	}
}

// open returns the driver for one daemon, which tidies up after the last.
func (l dialect) open(api *client.Client, env driver.Env) *docker {
	d := newDocker(api, env)
	d.dialect = l
	d.endAbandonedRuns()
	d.sweepAbandonedNetworks()
	return d
}

// docker implements [driver.Driver], [driver.Scripter], [driver.Runner], [driver.Execer] and
// [driver.UserResolver].
type docker struct {
	dialect
	api *client.Client
	dir string
	log hclog.Logger

	// filesDir has each task's [docker.filesFolder], whatever its daemon.
	filesDir string

	// pullWait is how long Start waits for a pull before it asks to be called again.
	pullWait time.Duration

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	workers sync.WaitGroup

	daemon     atomic.Pointer[daemon]
	pinsUnseen atomic.Bool // the daemon has mounts of its own
	noCgroups  atomic.Bool // it has been seen to drop limits
	replaced   sync.Map    // IDs of the network holders that gave way to new settings
	users      sync.Map    // imageUser to driver.User
	userNames  sync.Map    // imageUser to string
	pulled     sync.Map    // IDs of tasks whose image needs no further pull

	mu       sync.Mutex
	tasks    map[string]*task
	busy     map[string]chan struct{} // IDs that are being started, adopted or forgotten
	pulls    map[string]*pull         // in progress, by image
	awaiting map[string]*pull         // by the ID of a task that has not seen the outcome
	networks map[string]*groupNetwork // by ID
}

func newDocker(api *client.Client, env driver.Env) *docker {
	d := &docker{
		dialect: dockerDialect, api: api, dir: env.StateDir, filesDir: env.StateDir, log: env.Logger, pullWait: 5 * time.Second,
		tasks: map[string]*task{}, busy: map[string]chan struct{}{},
		pulls: map[string]*pull{}, awaiting: map[string]*pull{}, networks: map[string]*groupNetwork{},
	}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	return d
}

// Close lets go of the containers, which run on.
func (d *docker) Close() error {
	d.sweepIdleNetworks(func(*groupNetwork) bool { return true })
	d.cancel()
	d.workers.Wait()
	return d.api.Close()
}

type handle struct {
	Format    int    `json:"format"`
	Container string `json:"container"`
	Task      string `json:"task,omitempty"`
	PID       int    `json:"pid,omitempty"`
}

// runs reports whether the container's process lives, without asking a daemon. Each
// mounts files into a container from a folder that is named after it.
func (h handle) runs() bool {
	mounts, _ := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", h.PID)) // it has none if it has ended
	return h.Container != "" && bytes.Contains(mounts, []byte(h.Container))
}

func (d *docker) Start(ctx context.Context, spec driver.Task) (driver.Status, error) {
	unlock, err := d.lock(ctx, spec.ID)
	if err != nil {
		return driver.Status{}, err
	}
	defer unlock()

	t, err := d.load(ctx, spec.ID, nil)
	if errors.Is(err, driver.ErrGone) {
		if err = d.launch(ctx, spec); err == nil {
			t, err = d.load(ctx, spec.ID, nil)
		}
		if err == nil && !spec.Limits.IsZero() && t.lacksCgroup() && !d.noCgroups.Swap(true) {
			d.log.Warn("the daemon gives containers no cgroups, so tasks run with no limits", "daemon", d.api.DaemonHost())
		}
	}
	if err != nil {
		return driver.Status{}, err
	}
	return t.status(ctx)
}

func (d *docker) Recover(ctx context.Context, id string, handle []byte) (driver.Status, error) {
	t, err := d.find(ctx, id, handle)
	if err != nil {
		return driver.Status{}, err
	}
	return t.status(ctx)
}

func (d *docker) Wait(ctx context.Context, id string) (driver.Exit, error) {
	t, err := d.find(ctx, id, nil)
	if err == nil {
		err = t.wait(ctx)
	}
	if err != nil {
		return driver.Exit{}, err
	}
	return t.exit, nil
}

func (d *docker) Signal(ctx context.Context, id, signal string) error {
	t, err := d.find(ctx, id, nil)
	if err != nil {
		return err
	}
	if err := t.files.update(); err != nil {
		return err
	}
	return t.signal(ctx, signal)
}

// Stop does not use the API's stop, which counts in whole seconds and takes a
// signal only from version 1.42.
func (d *docker) Stop(ctx context.Context, id, signal string, timeout time.Duration) error {
	t, err := d.find(ctx, id, nil)
	if err != nil {
		return err
	}
	t.stopped.Store(true)
	if err := t.askToStop(ctx, cmp.Or(signal, t.stopSignal, "SIGTERM")); err != nil && !errors.Is(err, driver.ErrGone) {
		return err
	}
	// The timer is not the call's: the task ends even if the engine does first.
	d.workers.Go(func() { t.killAfter(timeout) })
	return t.wait(ctx)
}

func (d *docker) Forget(ctx context.Context, id string) error {
	if d.forgetNetwork(id) {
		return nil
	}
	unlock, err := d.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()

	t, err := d.load(ctx, id, nil)
	if err == nil {
		// Removal takes the container's output with it, so that is copied first.
		if err = t.signal(ctx, "SIGKILL"); err == nil || errors.Is(err, driver.ErrGone) {
			err = t.wait(ctx)
		}
		if err == nil {
			err = d.remove(ctx, t.container)
		}
	}
	if err != nil && !errors.Is(err, driver.ErrGone) {
		return err
	}
	if t != nil && t.network != "" {
		linger := lingerAfterExit
		if t.stopped.Load() {
			linger = lingerAfterStop
		}
		d.leaveNetwork(t.network, linger)
	}
	d.unpin(id)
	if err := d.removeFiles(id); err != nil {
		return err
	}
	d.pulled.Delete(id)
	if err := os.Remove(d.positionFile(id)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.tasks, id)
	delete(d.awaiting, id)
	return nil
}

// remove deletes a container and its anonymous volumes. Named volumes stay.
func (d *docker) remove(ctx context.Context, container string) error {
	_, err := d.api.ContainerRemove(ctx, container, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}

// lock keeps other calls from starting, adopting or forgetting the same task.
func (d *docker) lock(ctx context.Context, id string) (unlock func(), err error) {
	for {
		d.mu.Lock()
		held, taken := d.busy[id]
		if !taken {
			held = make(chan struct{})
			d.busy[id] = held
		}
		d.mu.Unlock()
		if !taken {
			return func() {
				d.mu.Lock()
				defer d.mu.Unlock()
				delete(d.busy, id)
				close(held)
			}, nil
		}
		select {
		case <-held:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (d *docker) find(ctx context.Context, id string, handle []byte) (*task, error) {
	unlock, err := d.lock(ctx, id)
	if err != nil {
		return nil, err
	}
	defer unlock()
	return d.load(ctx, id, handle)
}

// load returns a task, adopting its container if need be. The caller holds the
// ID's lock. The handle finds a container that was renamed, and the name one
// whose handle was lost or damaged.
func (d *docker) load(ctx context.Context, id string, encoded []byte) (*task, error) {
	d.mu.Lock()
	t := d.tasks[id]
	d.mu.Unlock()
	if t != nil {
		return t, nil
	}

	var h handle
	if json.Unmarshal(encoded, &h) == nil && h.Format > handleFormat {
		return nil, driver.Errorf(driver.ErrRetry, "the task was started by a newer docker driver; upgrade this one")
	}
	found, err := d.inspect(ctx, id, cmp.Or(h.Container, namePrefix+id))
	if errors.Is(err, driver.ErrGone) && h.Container != "" {
		found, err = d.inspect(ctx, id, namePrefix+id)
	}
	if errors.Is(err, driver.ErrGone) && h.Task == id && h.runs() {
		return nil, driver.Errorf(driver.ErrRetry, "its container runs as pid %d, but %s does not know it; set DOCKER_HOST, or for podman CONTAINER_HOST, to the daemon that started it, or stop it there",
			h.PID, d.api.DaemonHost())
	}
	if err != nil && len(encoded) == 0 && !d.askedFor(id) {
		// Otherwise a task that waits for an absent daemon could never be stopped.
		return nil, driver.ErrGone
	}
	if err != nil {
		return nil, err
	}
	if !found.State.Running && parseTime(found.State.StartedAt).IsZero() {
		// A start was cut short. Once this is removed, it can no longer take effect.
		if err := d.remove(ctx, found.ID); err != nil {
			return nil, err
		}
		return nil, driver.ErrGone
	}

	t = d.adopt(id, found)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tasks[id] = t
	return t, nil
}

// askedFor reports whether the daemon may have been asked to create the task's container.
func (d *docker) askedFor(id string) bool {
	_, err := os.Lstat(d.positionFile(id))
	return !errors.Is(err, fs.ErrNotExist)
}

// inspect returns the container that ref names if it is the task's, or else ErrGone.
func (d *docker) inspect(ctx context.Context, id, ref string) (container.InspectResponse, error) {
	result, err := d.api.ContainerInspect(ctx, ref, client.ContainerInspectOptions{})
	found := result.Container
	switch {
	case errdefs.IsNotFound(err):
		return found, driver.ErrGone
	case err != nil:
		return found, driver.Errorf(driver.ErrRetry, "%w", err)
	case found.Config == nil || found.State == nil:
		return found, driver.Errorf(driver.ErrRetry, "%s does not answer as the Docker API does", d.api.DaemonHost())
	case found.Config.Labels[labelID] != id:
		return found, driver.ErrGone
	}
	return found, nil
}

// parseTime gives the zero time for one that is not set, or not a time.
func parseTime(s string) time.Time {
	t, _ := time.Parse(time.RFC3339Nano, s)
	return t
}
