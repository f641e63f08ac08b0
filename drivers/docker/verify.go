package docker

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"github.com/reconcile/reconcile/plugins/awake"
	"github.com/reconcile/reconcile/plugins/driver"
)

const (
	// runSuffix ends the name of a file that lasts as long as a call of Run may have
	// a container. It holds the task's directory.
	runSuffix = ".run"

	// stagedFolder is where a command sees a staged file that no mount of the task shows.
	stagedFolder = "/.reconcile"
)

// Run implements [driver.Runner] with a throw-away container of the task's image and mounts.
func (d *docker) Run(ctx context.Context, spec driver.Task, command driver.Command) (driver.RunResult, error) {
	c, err := d.decode(spec)
	if err != nil {
		return driver.RunResult{}, err
	}
	options, err := c.containerFor(spec, command)
	if err != nil {
		return driver.RunResult{}, driver.Errorf(driver.ErrFatal, "%w", err)
	}
	if err := d.awaitImage(ctx, spec, &c); err != nil {
		return driver.RunResult{}, err
	}
	unlock, err := d.lockFolder(ctx, spec.Dir)
	if err != nil {
		return driver.RunResult{}, err
	}
	defer unlock()
	if err := os.WriteFile(d.runFile(spec.ID), []byte(spec.Dir), 0o600); err != nil {
		return driver.RunResult{}, err
	}
	defer d.endRun(spec.ID)

	// A request that was given up could still make a container after its removal.
	starting, cancel := awake.WithTimeout(d.ctx, callTimeout)
	defer cancel()
	id, err := d.run(starting, spec, options, true)
	if err != nil {
		return driver.RunResult{}, err
	}
	return (&task{d: d, id: spec.ID, container: id}).complete(ctx, command)
}

// complete waits for a command's container, and passes on its output.
func (t *task) complete(ctx context.Context, command driver.Command) (driver.RunResult, error) {
	result, err := t.awaitCommand(ctx, command.Timeout)
	if err != nil {
		return result, err
	}
	output, err := t.d.api.ContainerLogs(ctx, t.container, client.ContainerLogsOptions{ShowStdout: true, ShowStderr: true})
	if err != nil {
		return result, err
	}
	defer output.Close()
	_, err = stdcopy.StdCopy(command.Stdout, command.Stderr, output)
	return result, err
}

func (t *task) awaitCommand(ctx context.Context, timeout time.Duration) (driver.RunResult, error) {
	limited := ctx
	if timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = awake.WithTimeout(ctx, timeout)
		defer cancel()
	}
	exit, err := t.awaitExit(limited)
	if err == nil || ctx.Err() != nil || limited.Err() == nil {
		return driver.RunResult{Code: exit.Code}, err
	}
	running, err := t.running(ctx)
	if running {
		_ = t.signal(ctx, "SIGKILL") // its removal tries again
		return driver.RunResult{Code: -1, TimedOut: true}, nil
	}
	if err == nil { // it was the daemon that was slow
		exit, err = t.awaitExit(ctx)
	}
	return driver.RunResult{Code: exit.Code}, err
}

// lockFolder keeps a task from starting beside a command, which could replace the
// source of a mount after that was checked.
func (d *docker) lockFolder(ctx context.Context, dir string) (unlock func(), err error) {
	return d.lock(ctx, "/"+dir) // no ID has a slash
}

// awaitImage pulls the task's image only if it is absent, since a command that
// fails is run again and again.
func (d *docker) awaitImage(ctx context.Context, spec driver.Task, c *config) error {
	_, err := d.api.ImageInspect(ctx, c.Image)
	if !errdefs.IsNotFound(err) {
		return err
	}
	for err = errPulling; errors.Is(err, errPulling) && ctx.Err() == nil; {
		err = d.ensureImage(ctx, spec, c)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.awaiting, spec.ID)
	return err
}

func (d *docker) runFile(id string) string { return filepath.Join(d.dir, id+runSuffix) }

// endRun removes all that a call of Run has made. If the daemon cannot be reached
// until the driver closes, that is left to the next driver process.
func (d *docker) endRun(id string) {
	done := make(chan struct{})
	d.workers.Go(func() {
		defer close(done)
		d.destroy(namePrefix + id)
		d.unpin(id)
		_ = os.Remove(d.positionFile(id)) // there is one only if the image was opened
		if d.ctx.Err() == nil {
			_ = os.Remove(d.runFile(id)) // what stays is ended once more
		}
	})
	patience, cancel := context.WithTimeout(d.ctx, callTimeout)
	defer cancel()
	select {
	case <-done:
	case <-patience.Done():
	}
}

// endAbandonedRuns ends the commands that an earlier driver process was running when it died.
func (d *docker) endAbandonedRuns() {
	entries, _ := os.ReadDir(d.dir) // a folder that cannot be read fails each task aloud
	byFolder := map[string][]string{}
	for _, entry := range entries {
		if id, ok := strings.CutSuffix(entry.Name(), runSuffix); ok {
			dir, _ := os.ReadFile(d.runFile(id))
			byFolder[string(dir)] = append(byFolder[string(dir)], id)
		}
	}
	for dir, ids := range byFolder {
		if unlock, err := d.lockFolder(d.ctx, dir); err == nil {
			d.workers.Go(func() {
				defer unlock()
				for _, id := range ids {
					d.endRun(id)
				}
			})
		}
	}
}

// containerFor is [config.container] for a command. It leaves out what only one
// container can have, and what would have others take it for the task.
func (c *config) containerFor(spec driver.Task, command driver.Command) (client.ContainerCreateOptions, error) {
	c.NetworkAliases, c.MACAddress, c.Labels, c.TTY, c.Interactive = nil, "", nil, false, false
	c.Healthchecks.Disable = true
	if c.joins(spec) {
		c.NetworkMode, c.Hostname = cmp.Or(spec.Network.Name, "bridge"), spec.Network.Hostname
	}
	stagedAt := c.adaptMounts(spec, command.Staged)
	o, err := c.container(spec)
	if err != nil {
		return o, err
	}
	o.NetworkingConfig, o.Config.ExposedPorts, o.HostConfig.PortBindings = nil, nil, nil
	o.HostConfig.LogConfig = container.LogConfig{Type: "json-file", Config: map[string]string{"max-size": "10m"}}

	argv := command.Argv
	if command.Staged != nil {
		argv, o.Config.Env = command.WithStaged(o.Config.Env, stagedAt)
	}
	o.Config.Entrypoint, o.Config.Cmd = argv[:1], argv[1:]
	return o, nil
}

// adaptMounts fits the job's mounts to a command, and returns where that sees the
// staged file: if possible, beside or in place of the file as the task reads it.
func (c *config) adaptMounts(spec driver.Task, staged *driver.Staged) (stagedAt string) {
	if staged != nil {
		staged = &driver.Staged{Path: absolute(spec, staged.Path), Replaces: absolute(spec, staged.Replaces)}
	}
	var targets []string
	// adapt returns the source to mount, or "" for none.
	adapt := func(source, target string) string {
		source = absolute(spec, source)
		if staged != nil && source == staged.Replaces {
			stagedAt = target
			return staged.Path
		}
		if top, _ := taskFolder(spec, source); top != "" {
			if _, err := os.Lstat(source); errors.Is(err, fs.ErrNotExist) {
				return "" // it would be made as a folder, where a file may be about to go
			}
		}
		if stagedAt == "" {
			stagedAt = seenThrough(source, target, staged)
		}
		return source
	}

	var volumes []string
	for _, volume := range c.Volumes {
		source, rest, _ := strings.Cut(volume, ":")
		target, _, _ := strings.Cut(rest, ":")
		targets = append(targets, path.Clean(target))
		if c.VolumeDriver != "" || source == "" {
			volumes = append(volumes, volume)
		} else if source = adapt(source, target); source != "" {
			volumes = append(volumes, source+":"+rest)
		}
	}
	var mounts []mountOption
	for _, m := range slices.Concat(c.Mount, c.Mounts) {
		targets = append(targets, path.Clean(m.Target))
		if mount.Type(m.Type) != mount.TypeBind || m.Source == "" {
			mounts = append(mounts, m)
		} else if m.Source = adapt(m.Source, m.Target); m.Source != "" {
			mounts = append(mounts, m)
		}
	}
	for target, source := range map[string]string{
		"/local": filepath.Join(spec.Dir, "local"), "/secrets": spec.Secrets(), "/alloc": spec.AllocDir,
	} {
		if stagedAt == "" && !slices.Contains(targets, target) {
			stagedAt = seenThrough(source, target, staged)
		}
	}
	if stagedAt == "" && staged != nil {
		stagedAt = path.Join(stagedFolder, filepath.Base(staged.Replaces))
		mounts = append(mounts, mountOption{Type: string(mount.TypeBind), Source: staged.Path, Target: stagedAt, Readonly: true})
	}
	c.Volumes, c.Mount, c.Mounts = volumes, mounts, nil
	return stagedAt
}

// seenThrough returns where a mount shows the staged file, or "" if it does not.
func seenThrough(source, target string, staged *driver.Staged) string {
	if staged == nil {
		return ""
	}
	rel, err := filepath.Rel(source, staged.Path)
	if err != nil || !filepath.IsLocal(rel) {
		return ""
	}
	return path.Join(target, filepath.ToSlash(rel))
}
