package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/moby/moby/client"

	"github.com/reconcile/reconcile/plugins/driver"
)

const defaultPullTimeout = 5 * time.Minute

// pull is one download of an image. It belongs to no call, so it can outlast any.
type pull struct {
	credentials string // as the API takes them
	fromHost    string // those of the host's login, which are used if there are no others
	done        chan struct{}
	err         error
}

// ensureImage returns nil once the task's image is there, and ErrRetry while it
// is on its way.
func (d *docker) ensureImage(ctx context.Context, spec driver.Task, c *config) error {
	_, err := d.api.ImageInspect(ctx, c.Image)
	present := err == nil
	if !present && !errdefs.IsNotFound(err) {
		return driver.Errorf(driver.ErrRetry, "look for image %s: %w", c.Image, err)
	}
	parsed, _ := reference.ParseAnyReference(c.Image) // checked with the config
	name, named := parsed.(reference.Named)
	_, pulled := d.pulled.Load(spec.ID)
	switch {
	case present && (pulled || !named || !c.ForcePull && !floats(name)):
		return nil
	case !named:
		return driver.Errorf(driver.ErrFatal, "there is no image with the ID %s", c.Image)
	}

	if c.joins(spec) {
		d.expectMember(spec.Network.ID)
	}
	err = d.pull(ctx, spec, c, name)
	if err != nil && present && !c.ForcePull && !errors.Is(err, errPulling) {
		// The log is kept on disk, and the error may name an image that was made from a secret.
		d.log.Warn("the pull failed, so the image that is already here is used; with force_pull the start would fail and say why", "task", spec.Name)
		return nil
	}
	return err
}

// floats reports whether a name asks for whatever is newest.
func floats(name reference.Named) bool {
	_, pinned := name.(reference.Digested)
	tagged, ok := reference.TagNameOnly(name).(reference.Tagged)
	return !pinned && ok && tagged.Tag() == "latest"
}

var errPulling = errors.New("still pulling")

// pull joins or begins a pull of the image, and waits for it a little.
func (d *docker) pull(ctx context.Context, spec driver.Task, c *config, name reference.Named) error {
	credentials, err := c.credentials(spec, reference.Domain(name))
	if err != nil && !c.AuthSoftFail {
		return err
	}
	image := reference.TagNameOnly(name).String()

	d.mu.Lock()
	p := cmp.Or(d.awaiting[spec.ID], d.pulls[image])
	if p == nil {
		d.log.Info("pulling an image", "task", spec.Name)
		p = d.beginPull(image, name.Name(), credentials, c)
	}
	d.awaiting[spec.ID] = p
	d.mu.Unlock()

	patience := d.pullWait
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)/2)
	}
	pending := driver.Errorf(driver.ErrRetry, "%w image %s", errPulling, c.Image)
	select {
	case <-p.done:
	case <-time.After(patience):
		return pending
	case <-ctx.Done():
		return pending
	}
	d.mu.Lock()
	delete(d.awaiting, spec.ID)
	d.mu.Unlock()

	if p.err == nil {
		return nil
	}
	why := withoutCredentials(p.err, cmp.Or(p.credentials, p.fromHost))
	switch {
	case denied(p.err) && p.credentials != credentials:
		return pending // those were another task's, or have been renewed since
	case denied(p.err) && credentials == "" && p.fromHost == "":
		return driver.Errorf(driver.ErrFatal, "pull image %s: %w; the task has no auth or registry_auth for %s, and the host has no login there", c.Image, why, reference.Domain(name))
	case denied(p.err) || errdefs.IsNotFound(p.err) || mentions(p.err, "manifest unknown", "name unknown", "no matching manifest"):
		return driver.Errorf(driver.ErrFatal, "pull image %s: %w", c.Image, why)
	}
	return driver.Errorf(driver.ErrRetry, "pull image %s: %w", c.Image, why)
}

// beginPull is called with d.mu held.
func (d *docker) beginPull(image, repository, credentials string, c *config) *pull {
	p := &pull{credentials: credentials, done: make(chan struct{})}
	d.pulls[image] = p
	d.workers.Go(func() {
		timeout := cmp.Or(time.Duration(c.ImagePullTimeout), defaultPullTimeout)
		ctx, cancel := context.WithTimeout(d.ctx, timeout)
		defer cancel()
		var noLogin error
		if credentials == "" {
			p.fromHost, noLogin = hostLogin(ctx, d.authFiles(), repository)
		}
		p.err = d.download(ctx, image, cmp.Or(credentials, p.fromHost))
		// A stale login of the host's must not keep a job from a public image.
		if denied(p.err) && (c.AuthSoftFail && credentials != "" || p.fromHost != "") {
			p.err = d.download(ctx, image, "")
		}
		if denied(p.err) && noLogin != nil {
			p.err = fmt.Errorf("%w; %s", p.err, noLogin.Error())
		}
		if p.err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			p.err = fmt.Errorf("it took longer than image_pull_timeout (%s)", timeout)
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.pulls, image)
		close(p.done)
	})
	return p
}

func (d *docker) download(ctx context.Context, image, credentials string) error {
	progress, err := d.api.ImagePull(ctx, image, client.ImagePullOptions{RegistryAuth: credentials})
	if err != nil {
		return err
	}
	defer progress.Close()
	return progress.Wait(ctx)
}

// denied reports whether the registry turned the credentials down. A daemon
// mostly passes that on as text alone.
func denied(err error) bool {
	return errdefs.IsUnauthorized(err) || errdefs.IsPermissionDenied(err) ||
		mentions(err, "unauthorized", "authentication required", "access denied", "denied:", "no basic auth credentials")
}

func mentions(err error, phrases ...string) bool {
	return err != nil && slices.ContainsFunc(phrases, func(phrase string) bool {
		return strings.Contains(strings.ToLower(err.Error()), phrase)
	})
}
