package docker

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"github.com/reconcile/reconcile/plugins/driver"
)

var (
	errPinUnseen = driver.Errorf(driver.ErrRetry, "the daemon does not see the driver's mounts")
	errCannotPin = errors.New("it cannot be given another path")
	errSwapped   = driver.Errorf(driver.ErrRetry, "the source of a mount was replaced while the container was starting")
)

// hold keeps the sources of a container's mounts what they were found to be, until it has
// started. The daemon takes paths only, and follows links as root, while another task of
// the group can put a link anywhere in the folders that it writes to.
//
// So each such source is pinned: it is opened, and mounted or linked at a path that no task can
// reach, which the daemon is given. If the driver may not mount, or the daemon does not
// see its mounts, the source's path is watched, and a change there undoes the start.
type hold struct {
	d       *docker
	spec    driver.Task
	live    bool // the task itself has a process
	sources int
	targets []string  // of the pins that are mounts
	stamp   time.Time // on what lies under a pin; no task can guess it
	watch   *pathWatch
}

// holdSources holds the sources in a request, and has it name what is held.
func (d *docker) holdSources(spec driver.Task, options *client.ContainerCreateOptions, live bool) (_ *hold, err error) {
	h := &hold{d: d, spec: spec, live: live, stamp: time.Unix(1+rand.Int64N(1e9), 0)} //nolint:gosec // the runtime seeds it from the system
	d.unpin(spec.ID)
	defer func() {
		if err != nil {
			h.release()
			err = driver.Errorf(driver.ErrRetry, "hold the source of a mount: %w", withoutPath(err))
		}
	}()
	host := *options.HostConfig
	host.Binds, host.Mounts, options.HostConfig = slices.Clone(host.Binds), slices.Clone(host.Mounts), &host
	for i, bind := range host.Binds {
		source, rest, _ := strings.Cut(bind, ":")
		target, flags, _ := strings.Cut(rest, ":")
		if source, err = h.add(source, target, flags); err != nil {
			return nil, err
		}
		host.Binds[i] = source + ":" + rest
	}
	for i, m := range host.Mounts {
		var flags string
		if m.BindOptions != nil {
			flags = string(m.BindOptions.Propagation)
		}
		if m.Type == mount.TypeBind {
			if host.Mounts[i].Source, err = h.add(m.Source, m.Target, flags); err != nil {
				return nil, err
			}
		}
	}
	return h, nil
}

// add holds a source if a task could replace it, and returns the path to mount.
func (h *hold) add(source, target, flags string) (string, error) {
	top, rel := taskFolder(h.spec, source)
	if top == "" || ((top == h.spec.Dir || top == h.spec.SecretsDir) && !h.live) || rel == "." {
		return source, nil
	}
	top, rel, err := resolveBelow(top, source)
	if err != nil {
		return "", err
	}
	source = filepath.Join(top, rel)

	// A pin would cut off the mounts that the job wants to have passed on.
	propagates := strings.Contains(flags, "shared") || strings.Contains(flags, "slave")
	at := filepath.Join(h.d.pinFolder(h.spec.ID), strconv.Itoa(h.sources))
	h.sources++
	mounted, err := pin(top, rel, at, !propagates && !h.d.pinsUnseen.Load(), h.stamp)
	if mounted {
		h.targets = append(h.targets, target)
	}
	if !errors.Is(err, errCannotPin) {
		return at, err
	}
	if h.watch == nil {
		if h.watch, err = newPathWatch(); err != nil {
			return "", err
		}
	}
	return source, h.watch.add(top, rel)
}

// resolveBelow follows the links in a folder's path, and in one that must stay below it.
func resolveBelow(folder, path string) (top, rel string, err error) {
	if top, err = filepath.EvalSymlinks(folder); err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return "", "", err
	}
	if rel, err = filepath.Rel(top, path); err != nil || !filepath.IsLocal(rel) {
		return "", "", errors.New("a link leads out of the task's folders")
	}
	return top, rel, nil
}

// checkPins asks what a container that has not started would see.
func (h *hold) checkPins(ctx context.Context, container string) error {
	for _, target := range h.targets {
		seen, err := h.d.api.ContainerStatPath(ctx, container, client.ContainerStatPathOptions{Path: target})
		if refused(err) || (err == nil && seen.Stat.Mtime.Equal(h.stamp)) {
			return errPinUnseen
		} else if err != nil {
			return driver.Errorf(driver.ErrRetry, "look at a mount: %w", err)
		}
	}
	return nil
}

func (h *hold) checkWatched() error {
	if h.watch != nil && h.watch.changed() {
		return errSwapped
	}
	return nil
}

// release may follow a start at once: the container's mounts are its own by then.
func (h *hold) release() {
	if h.watch != nil {
		h.watch.close()
	}
	h.d.unpin(h.spec.ID)
}

func (d *docker) pinFolder(id string) string { return filepath.Join(d.dir, id+".pins") }

// unpin removes a task's pins, and those that a crash left. It never descends into one.
func (d *docker) unpin(id string) {
	pins, err := os.ReadDir(d.pinFolder(id))
	if errors.Is(err, os.ErrNotExist) {
		return
	}
	for _, entry := range pins {
		at := filepath.Join(d.pinFolder(id), entry.Name())
		unmount(at)
		err = errors.Join(err, os.Remove(at))
	}
	if err = errors.Join(err, os.Remove(d.pinFolder(id))); err != nil {
		d.log.Warn("cannot remove a mount of the driver's", "error", err)
	}
}
