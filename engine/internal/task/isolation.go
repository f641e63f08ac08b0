package task

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/plugins/driver"
)

// Volume is where the host has a volume.
type Volume struct {
	Path string

	// Ours is set for a folder of the data directory, which is made when first mounted.
	Ours bool
}

// isolation is the part of a [Launch] that gives a task its volumes, network and limits.
type isolation struct {
	Mounts  []string `json:"mounts,omitempty"`
	Network string   `json:"network,omitempty"`
	Address string   `json:"address,omitempty"`

	// Resources is as the job writes it, so turning limits on or off restarts nothing.
	Resources [4]int `json:"resources,omitzero"`
}

func (d *Definition) isolation() isolation {
	t, r := d.Task, d.Task.Spec.Resources
	i := isolation{Resources: [4]int{r.CPU, r.Cores, r.Memory, r.MemoryMax}}
	for _, m := range t.Spec.VolumeMounts {
		source := m.Source // the data directory may be moved
		if v := d.Volumes[m.Source]; !v.Ours {
			source = v.Path
		}
		i.Mounts = append(i.Mounts, fmt.Sprintf("%q %q %t %s %s", source, m.Destination, m.ReadOnly, m.Propagation, m.SELinuxLabel))
	}
	if n := t.Spec.Network; n != nil {
		i.Network = fmt.Sprintf("%q %q %q %q", []string{n.Name, n.Hostname, n.MAC, n.IP}, n.DNSServers, n.DNSSearches, n.DNSOptions)
	}
	if len(t.Group.Ports) > 0 {
		i.Address = t.Instance.Address
	}
	return i
}

func propagation(mode string) driver.Propagation {
	switch mode {
	case "host-to-task":
		return driver.HostToTask
	case "bidirectional":
		return driver.Bidirectional
	}
	return driver.Private
}

// isolate adds the task's volumes, network and limits to a request.
func (d *Definition) isolate(request *driver.Task) {
	t := d.Task
	request.Address, request.Limits = t.Instance.Address, d.Limits
	for _, m := range t.Spec.VolumeMounts {
		request.Mounts = append(request.Mounts, driver.Mount{
			Source: d.Volumes[m.Source].Path, Target: m.Destination, ReadOnly: m.ReadOnly,
			Propagation: propagation(m.Propagation), SELinuxLabel: m.SELinuxLabel,
		})
	}
	// A mount comes after the one that holds its target.
	slices.SortFunc(request.Mounts, func(a, b driver.Mount) int { return strings.Compare(a.Target, b.Target) })
	if n := t.Spec.Network; n != nil {
		request.Network = &driver.Network{
			Name: n.Name, Hostname: n.Hostname, MAC: n.MAC, IP: n.IP,
			DNS: driver.DNS{Servers: n.DNSServers, Searches: n.DNSSearches, Options: n.DNSOptions},
		}
		if n.Name != "" {
			request.Network.ID = t.Instance.AllocID
		}
	}
}

// makeVolumes makes those of the task's volumes that are the engine's to make.
func (d *Definition) makeVolumes(files taskdir.FS, owner taskdir.Owner) (err error) {
	for _, v := range d.Volumes {
		if v.Ours {
			err = errors.Join(err, files.MakeVolume(v.Path, owner))
		}
	}
	return err
}
