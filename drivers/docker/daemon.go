package docker

import (
	"context"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"

	"github.com/reconcile/reconcile/plugins/driver"
)

// daemon is what must be known of the daemon to ask it for a container.
type daemon struct {
	rootless bool // a container's root is the daemon's user
	remapped bool // not even root is anyone that the engine knows
}

// describe asks the daemon about itself, once.
func (d *docker) describe(ctx context.Context) (daemon, error) {
	if known := d.daemon.Load(); known != nil {
		return *known, nil
	}
	result, err := d.api.Info(ctx, client.InfoOptions{})
	if err != nil && !refused(err) { // a proxy may keep this call back
		return daemon{}, driver.Errorf(driver.ErrRetry, "ask the daemon about itself: %w", err)
	}
	options := result.Info.SecurityOptions
	found := daemon{rootless: slices.Contains(options, "name=rootless"), remapped: slices.Contains(options, "name=userns")}
	d.daemon.Store(&found)
	return found, nil
}

// renumbers reports whether the host knows a container's user by another number,
// which the driver cannot tell.
func (a daemon) renumbers(usernsMode string, uid int) bool {
	if usernsMode != "" && usernsMode != "host" {
		return true
	}
	return (a.remapped && usernsMode == "") || (a.rootless && uid != 0)
}

func (d *docker) isPodman(ctx context.Context) (bool, error) {
	version, err := d.api.ServerVersion(ctx, client.ServerVersionOptions{})
	if err != nil && !refused(err) {
		return false, driver.Errorf(driver.ErrRetry, "ask the daemon for its version: %w", err)
	}
	return slices.ContainsFunc(version.Components, func(c system.ComponentVersion) bool { return strings.HasPrefix(c.Name, "Podman") }), nil
}
