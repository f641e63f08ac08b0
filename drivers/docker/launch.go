package docker

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"

	"github.com/reconcile/reconcile/plugins/driver"
)

// launch creates and starts a container. Names are unique, so the daemon itself
// rules out a second one for the same ID.
func (d *docker) launch(ctx context.Context, spec driver.Task) error {
	c, err := d.decode(spec)
	if err != nil {
		return err
	}
	options, err := c.container(spec)
	if err != nil {
		return driver.Errorf(driver.ErrFatal, "%w", err)
	}
	if err := d.ensureImage(ctx, spec, &c); err != nil {
		return err
	}
	if err := os.WriteFile(d.positionFile(spec.ID), nil, 0o600); err != nil {
		return err
	}
	unlock, err := d.lockFolder(ctx, spec.Dir)
	if err != nil {
		return err
	}
	defer unlock()
	if err := d.linkFiles(spec, &options); err != nil {
		return err
	}
	// A network that only waits for a task must not keep a port from this one.
	d.sweepIdleNetworks(func(n *groupNetwork) bool { return n.blocks(spec) })
	if c.joins(spec) {
		return d.runInNetwork(ctx, spec, options)
	}
	_, err = d.run(ctx, spec, options, false)
	return err
}

// run creates and starts a container, and returns its ID. Live says that the task
// has a process meanwhile, which may change its own folders.
func (d *docker) run(ctx context.Context, spec driver.Task, options client.ContainerCreateOptions, live bool) (string, error) {
	host, config := *options.HostConfig, *options.Config
	options.HostConfig, options.Config = &host, &config
	daemon, err := d.describe(ctx)
	if err != nil {
		return "", err
	}
	// In a user namespace the group would be another, and Podman takes none beside keep-groups.
	if !daemon.renumbers(string(host.UsernsMode), driver.AllocGroup) && !slices.Contains(host.GroupAdd, "keep-groups") {
		host.GroupAdd = append(slices.Clone(host.GroupAdd), strconv.Itoa(driver.AllocGroup))
	}
	if host.SecurityOpt, err = d.securityOptions(ctx, spec, host.SecurityOpt); err != nil {
		return "", err
	}
	if config.Env, err = d.withLogin(ctx, spec.ID, options); err != nil {
		return "", err
	}
	for own, limits := host.Resources, spec.Limits; ; {
		pinned := !d.pinsUnseen.Load()
		host.Resources = withLimits(own, limits)
		id, err := d.runHeld(ctx, spec, options, live)
		switch {
		case errors.Is(err, errPinUnseen) && pinned:
			d.pinsUnseen.Store(true)
		case !limits.IsZero() && cannotLimit(err):
			var dropped string
			limits, dropped = fewer(limits)
			d.log.Warn("the daemon cannot enforce a limit, so the task runs without it", "task", spec.Name, "limit", dropped, "error", err)
			d.destroy(options.Name)
		default:
			return id, err
		}
	}
}

func (d *docker) runHeld(ctx context.Context, spec driver.Task, options client.ContainerCreateOptions, live bool) (string, error) {
	held, err := d.holdSources(spec, &options, live)
	if err != nil {
		return "", err
	}
	defer held.release()

	id, err := d.create(ctx, spec.ID, options)
	if err != nil {
		return "", err
	}
	if err = held.checkPins(ctx, id); err == nil {
		err = held.checkWatched()
	}
	if err != nil {
		return "", errors.Join(err, d.remove(ctx, id))
	}
	_, err = d.api.ContainerStart(ctx, id, client.ContainerStartOptions{})
	// A start whose outcome is unknown could still mount what is no longer held.
	if swapped := held.checkWatched(); swapped != nil || (err != nil && held.sources > 0) {
		d.destroy(id)
		if swapped != nil {
			return "", swapped
		}
	}
	switch {
	case err == nil:
		return id, nil
	case final(err) && d.remove(ctx, id) == nil:
		return "", driver.Errorf(driver.ErrFatal, "start the container: %w", err)
	}
	return "", driver.Errorf(driver.ErrRetry, "start the container: %w", err)
}

func (d *docker) create(ctx context.Context, id string, options client.ContainerCreateOptions) (string, error) {
	created, err := d.api.ContainerCreate(ctx, options)
	if err == nil {
		for _, warning := range created.Warnings {
			if strings.Contains(warning, "discarded") || strings.Contains(warning, "ignored") {
				d.log.Warn("the daemon does not enforce one of a task's limits", "task", options.Config.Labels[labelTask], "warning", warning)
			}
		}
		return created.ID, nil
	}
	// A driver that died may have had a request on its way.
	if _, absent := d.inspect(ctx, id, options.Name); !errors.Is(absent, driver.ErrGone) || !final(err) {
		return "", driver.Errorf(driver.ErrRetry, "create the container: %w", err)
	}
	return "", driver.Errorf(driver.ErrFatal, "create the container: %w", err)
}

// destroy removes a container that must not be adopted, however long that takes.
func (d *docker) destroy(container string) {
	for retry := (backoff{}); d.ctx.Err() == nil; retry.pause(d.ctx) {
		ctx, cancel := context.WithTimeout(d.ctx, callTimeout)
		// Podman's removal would first wait for it to stop by itself. It may not be running.
		_, _ = d.api.ContainerKill(ctx, container, client.ContainerKillOptions{Signal: "SIGKILL"})
		err := d.remove(ctx, container)
		cancel()
		if err == nil {
			return
		}
	}
}

// refused reports whether the daemon answered no, rather than not at all or not now.
func refused(err error) bool {
	return errdefs.IsInvalidArgument(err) || errdefs.IsNotFound(err) || errdefs.IsPermissionDenied(err) || errdefs.IsNotImplemented(err)
}

// final reports whether asking again is of no use. A 500 is what a busy daemon answers,
// but Podman gives a mistake in the job that status too, and only its words differ.
func final(err error) bool {
	if mentions(err, "no such image", "image not known") {
		return false // it was there a moment ago, and is pulled again
	}
	return refused(err) || errdefs.IsInternal(err) && mentions(err,
		"executable file", "invoke a command that was not found", "OCI permission denied", "exec format error",
		"unknown capability", "unable to find user", "unable to find group", "no command or entrypoint", "seccomp profile")
}
