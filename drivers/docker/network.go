package docker

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"github.com/reconcile/reconcile/plugins/driver"
)

// A group's network namespace belongs to a holder: a container that only sleeps, and has the
// group's ports, name and DNS settings. The tasks' containers join it. Labels tie them together.
const (
	labelNetwork  = "reconcile.network"          // on a holder and its members: the network's ID
	labelSettings = "reconcile.network.settings" // on a holder: a digest of what it was made from
	labelHolder   = "reconcile.network.holder"   // on a member: the holder's container

	// networkSuffix ends the name of a file that lasts as long as a network may have a holder.
	networkSuffix = ".network"

	// A network with no task waits for the next, which finds there what a prestart task has
	// set up. After a stop that is at once or never, and the ports should soon be free.
	lingerAfterExit = time.Minute
	lingerAfterStop = 5 * time.Second

	// replacedGrace is how long the engine has to restart a task whose network has new settings.
	replacedGrace = 30 * time.Second

	// cutOffTimeout is how long a task that has lost its network has to exit.
	cutOffTimeout = 10 * time.Second
)

// groupNetwork is what the driver remembers of a network. The daemon is the record of the rest.
type groupNetwork struct {
	id    string
	ports []driver.Port
	found bool               // an earlier driver process made it, so its ports are not known
	wake  context.CancelFunc // set once a task has left it, until the next joins
}

// blocks reports whether the network may have a port that a task from outside it needs.
func (n *groupNetwork) blocks(spec driver.Task) bool {
	return (spec.Network == nil || spec.Network.ID != n.id) && n.mayHaveAny(spec.Ports)
}

func (n *groupNetwork) mayHaveAny(ports []driver.Port) bool {
	return slices.ContainsFunc(ports, func(wanted driver.Port) bool {
		return n.found || slices.ContainsFunc(n.ports, func(p driver.Port) bool { return p.Host == wanted.Host })
	})
}

// joins reports whether the task goes in its group's network, and not in one that its config names.
func (c *config) joins(spec driver.Task) bool {
	return spec.Network != nil && spec.Network.ID != "" && (c.NetworkMode == "" || c.NetworkMode == "bridge")
}

func (d *docker) networkFile(id string) string { return filepath.Join(d.dir, id+networkSuffix) }

func (d *docker) lockNetwork(ctx context.Context, id string) (unlock func(), err error) {
	return d.lock(ctx, id+networkSuffix) // no task's ID has a dot
}

// runInNetwork is [docker.run] for a task in its group's network.
func (d *docker) runInNetwork(ctx context.Context, spec driver.Task, options client.ContainerCreateOptions) (err error) {
	id := spec.Network.ID
	unlock, err := d.lockNetwork(ctx, id)
	if err != nil {
		return err
	}
	defer func() {
		if unlock(); err != nil {
			d.leaveNetwork(id, lingerAfterStop)
		}
	}()
	d.mu.Lock()
	if n := d.networks[id]; n != nil && n.wake != nil {
		n.wake()
	}
	d.networks[id] = &groupNetwork{id: id, ports: spec.Ports}
	d.mu.Unlock()

	holder, err := d.ensureHolder(ctx, spec)
	if err == nil {
		err = d.join(ctx, spec, &options, holder)
	}
	if errors.Is(err, driver.ErrFatal) {
		return fmt.Errorf("set up the group's network: %w", err)
	} else if err != nil {
		return driver.Errorf(driver.ErrRetry, "set up the group's network: %w", err)
	}
	_, err = d.run(ctx, spec, options, false)
	return err
}

// ensureHolder returns the container that holds the network as the task wants it.
func (d *docker) ensureHolder(ctx context.Context, spec driver.Task) (string, error) {
	options, err := holderOptions(spec)
	if err != nil {
		return "", driver.Errorf(driver.ErrFatal, "%w", err)
	}
	holders, used, err := d.listNetwork(ctx, spec.Network.ID)
	if err != nil {
		return "", err
	}
	var current string
	for _, h := range holders {
		switch running := h.State == container.StateRunning; {
		case running && h.Labels[labelSettings] == options.Config.Labels[labelSettings]:
			current = h.ID
		case !used[h.ID]:
			err = errors.Join(err, d.removeHolder(ctx, h.ID))
		case running: // it has the ports
			d.replaced.Store(h.ID, true)
			err = errors.Join(err, d.stopHolder(ctx, h.ID))
		}
	}
	if current != "" || err != nil {
		return current, err
	}
	// Docker then finishes a removal even if the driver is killed during it. Podman would try
	// while the members remain, and fail.
	podman, err := d.isPodman(ctx)
	if err != nil {
		return "", err
	}
	options.HostConfig.AutoRemove = !podman
	if err := errors.Join(d.ensurePauseImage(ctx), os.WriteFile(d.networkFile(spec.Network.ID), nil, 0o600)); err != nil {
		return "", err
	}
	created, err := d.api.ContainerCreate(ctx, options)
	if err == nil {
		_, err = d.api.ContainerStart(ctx, created.ID, client.ContainerStartOptions{})
	}
	if final(err) || mentions(err, "network not found") {
		return "", driver.Errorf(driver.ErrFatal, "%w", err)
	}
	return created.ID, err
}

func holderOptions(spec driver.Task) (client.ContainerCreateOptions, error) {
	n := spec.Network
	o := client.ContainerCreateOptions{
		Config: &container.Config{
			Image: pauseImage, Entrypoint: []string{pauseCommand}, Hostname: n.Hostname, StopSignal: "SIGKILL", ExposedPorts: network.PortSet{},
		},
		HostConfig: &container.HostConfig{
			NetworkMode: container.NetworkMode(cmp.Or(n.Name, "bridge")), PortBindings: network.PortMap{},
			CapDrop: []string{"ALL"}, LogConfig: container.LogConfig{Type: "none"},
		},
	}
	addDNS(o.HostConfig, n.DNS)
	for _, p := range spec.Ports {
		if n.Name != "none" {
			publish(&o, advertised(spec), p.Host, uint16(cmp.Or(max(p.To, 0), p.Host)))
		}
	}
	c := config{NetworkMode: n.Name, MACAddress: n.MAC}
	if ip, _ := netip.ParseAddr(n.IP); ip.Is6() {
		c.IPv6Address = address(ip)
	} else {
		c.IPv4Address = address(ip)
	}
	// The digest is of the task's terms, which no upgrade of the API's types changes.
	settings := fmt.Appendf(nil, "%q %s", [][]string{{n.Name, n.Hostname, n.MAC, n.IP}, n.DNS.Servers, n.DNS.Searches, n.DNS.Options}, advertised(spec))
	for _, p := range slices.SortedFunc(slices.Values(spec.Ports), func(a, b driver.Port) int { return a.Host - b.Host }) {
		settings = fmt.Appendf(settings, " %d:%d", p.Host, p.To)
	}
	sum := sha256.Sum256(settings)
	o.Name = namePrefix + "network-" + n.ID + "-" + strings.ToLower(rand.Text()[:6])
	o.Config.Labels = map[string]string{labelNetwork: n.ID, labelSettings: hex.EncodeToString(sum[:8])}
	err := c.addNetwork(&o)
	return o, err
}

// join has a request share the holder's network, and drops what only the holder may have.
func (d *docker) join(ctx context.Context, spec driver.Task, o *client.ContainerCreateOptions, holder string) error {
	found, err := d.api.ContainerInspect(ctx, holder, client.ContainerInspectOptions{})
	if err != nil {
		return err
	}
	host := o.HostConfig
	if len(host.ExtraHosts) > 0 {
		file := filepath.Join(d.filesFolder(spec.ID), "hosts")
		err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, hostsFile(found.Container, host.ExtraHosts), 0o600), os.Chmod(file, 0o644))
		if err != nil {
			return err
		}
		host.Mounts = append(host.Mounts, mount.Mount{Type: mount.TypeBind, Source: file, Target: "/etc/hosts"})
	}
	host.NetworkMode = container.NetworkMode("container:" + holder)
	host.DNS, host.DNSSearch, host.DNSOptions, host.ExtraHosts, host.PortBindings = nil, nil, nil, nil, nil
	o.NetworkingConfig, o.Config.ExposedPorts = nil, nil
	o.Config.Labels[labelNetwork], o.Config.Labels[labelHolder] = spec.Network.ID, holder

	// Docker passes the holder's name on, and refuses another. Podman must be told.
	podman, err := d.isPodman(ctx)
	if podman && found.Container.Config != nil && host.UTSMode == "" {
		o.Config.Hostname = cmp.Or(o.Config.Hostname, found.Container.Config.Hostname)
	}
	return err
}

// hostsFile stands in for the holder's, to which the daemon lets no member add.
func hostsFile(holder container.InspectResponse, extra []string) []byte {
	text, gateway := []byte("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"), "host-gateway"
	if holder.NetworkSettings != nil && holder.Config != nil {
		for _, endpoint := range holder.NetworkSettings.Networks {
			if endpoint != nil && endpoint.IPAddress.IsValid() {
				text, gateway = fmt.Appendf(text, "%s\t%s\n", endpoint.IPAddress, holder.Config.Hostname), endpoint.Gateway.String()
			}
		}
	}
	for _, entry := range extra {
		name, ip, _ := strings.Cut(strings.Replace(entry, "=", ":", 1), ":")
		text = fmt.Appendf(text, "%s\t%s\n", strings.Replace(ip, "host-gateway", gateway, 1), name)
	}
	return text
}

// listNetwork returns a network's holders, and the IDs of those that have a member.
func (d *docker) listNetwork(ctx context.Context, id string) (holders []container.Summary, used map[string]bool, err error) {
	list, err := d.api.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: client.Filters{}.Add("label", labelNetwork+"="+id)})
	used = map[string]bool{}
	for _, c := range list.Items {
		if holder := c.Labels[labelHolder]; holder != "" {
			used[holder] = true
		} else if c.Labels[labelNetwork] == id {
			holders = append(holders, c)
		}
	}
	return holders, used, err
}

// stopHolder returns once the holder's ports are free.
func (d *docker) stopHolder(ctx context.Context, holder string) error {
	_, err := d.api.ContainerStop(ctx, holder, client.ContainerStopOptions{Timeout: new(0)})
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}

func (d *docker) removeHolder(ctx context.Context, holder string) error {
	_ = d.stopHolder(ctx, holder) // it may never have started, and its removal tries again
	d.replaced.Delete(holder)
	if err := d.remove(ctx, holder); !mentions(err, "already in progress") {
		return err
	}
	return nil
}

// sweepNetwork removes the holders that have no member. The caller holds the network's lock.
func (d *docker) sweepNetwork(ctx context.Context, id string) error {
	holders, used, err := d.listNetwork(ctx, id)
	for _, h := range holders {
		if !used[h.ID] {
			err = errors.Join(err, d.removeHolder(ctx, h.ID))
		}
	}
	if err == nil && len(used) == 0 {
		_ = os.Remove(d.networkFile(id)) // what stays is swept once more
	}
	return err
}

// tidyNetwork is [docker.sweepNetwork] for a caller that has no lock, and no use for an error.
func (d *docker) tidyNetwork(id string) {
	ctx, cancel := context.WithTimeout(d.ctx, callTimeout)
	defer cancel()
	unlock, err := d.lockNetwork(ctx, id)
	if err == nil {
		defer unlock()
		err = d.sweepNetwork(ctx, id)
	}
	if err != nil && d.ctx.Err() == nil {
		d.log.Warn("cannot remove a group's network; the next driver process will try again", "error", err)
	}
	if _, err := os.Lstat(d.networkFile(id)); err != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		if n := d.networks[id]; n != nil && n.wake != nil {
			n.wake()
		}
		delete(d.networks, id)
	}
}

// forgetNetwork removes a network that no task will join again, and reports whether id is one's.
func (d *docker) forgetNetwork(id string) bool {
	_, err := os.Lstat(d.networkFile(id))
	if err == nil {
		d.tidyNetwork(id)
	}
	return err == nil
}

// expectMember has a network that waits for a task wait anew, as one's image is on its way.
func (d *docker) expectMember(id string) {
	d.mu.Lock()
	n := d.networks[id]
	waits := n != nil && n.wake != nil
	d.mu.Unlock()
	if waits {
		d.leaveNetwork(id, lingerAfterExit)
	}
}

// leaveNetwork removes a network after a while, unless it has a task then.
func (d *docker) leaveNetwork(id string, linger time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	n := cmp.Or(d.networks[id], &groupNetwork{id: id, found: true})
	if n.wake != nil {
		n.wake()
	}
	idle, wake := context.WithTimeout(d.ctx, linger)
	d.networks[id], n.wake = n, wake
	d.workers.Go(func() {
		if <-idle.Done(); errors.Is(idle.Err(), context.DeadlineExceeded) {
			d.tidyNetwork(id)
		}
	})
}

// sweepIdleNetworks removes the networks that match and have no task, without waiting for the next.
func (d *docker) sweepIdleNetworks(match func(*groupNetwork) bool) {
	var sweeps sync.WaitGroup
	d.mu.Lock()
	for id, n := range d.networks {
		if n.wake != nil && match(n) {
			sweeps.Go(func() { d.tidyNetwork(id) })
		}
	}
	d.mu.Unlock()
	sweeps.Wait()
}

// sweepAbandonedNetworks removes those that an earlier driver process left with no task.
func (d *docker) sweepAbandonedNetworks() {
	entries, _ := os.ReadDir(d.dir) // a folder that cannot be read fails each task aloud
	for _, entry := range entries {
		if id, ok := strings.CutSuffix(entry.Name(), networkSuffix); ok {
			d.workers.Go(func() { d.tidyNetwork(id) })
		}
	}
}

// endWithNetwork ends the task if its holder ends. It would run on with loopback alone, while
// its next start gets a network that works.
func (t *task) endWithNetwork(ctx context.Context, holder, name string) {
	for retry := (backoff{}); !t.d.holderEnded(ctx, holder); retry.pause(ctx) {
		if ctx.Err() != nil {
			return
		}
	}
	if _, planned := t.d.replaced.Load(holder); planned {
		select {
		case <-time.After(replacedGrace):
		case <-ctx.Done():
		}
	}
	if running, err := t.running(ctx); ctx.Err() != nil || t.stopped.Load() || err == nil && !running {
		return
	}
	t.d.log.Warn("a group's network is gone, so its task is ended; its next start gets a new one", "task", name)
	t.cutOff.Store(true)
	_ = t.askToStop(ctx, cmp.Or(t.stopSignal, "SIGTERM")) // it is killed otherwise
	t.d.workers.Go(func() { t.killAfter(cutOffTimeout) })
}

// holderEnded waits for a holder's end, and returns false if it has lost sight of it.
func (d *docker) holderEnded(ctx context.Context, holder string) bool {
	waiting := d.api.ContainerWait(ctx, holder, client.ContainerWaitOptions{Condition: container.WaitConditionNotRunning})
	select {
	case <-waiting.Result:
	case <-waiting.Error:
	}
	found, err := d.api.ContainerInspect(ctx, holder, client.ContainerInspectOptions{})
	return errdefs.IsNotFound(err) || err == nil && found.Container.State != nil && !alive(found.Container.State)
}
