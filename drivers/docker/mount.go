package docker

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"

	"github.com/reconcile/reconcile/plugins/driver"
)

type mountOption struct {
	Type        string `json:"type"`
	Source      string `json:"source"`
	Target      string `json:"target" driver:"required"`
	Readonly    bool   `json:"readonly"`
	BindOptions *struct {
		Propagation string `json:"propagation"`
	} `json:"bind_options"`
	VolumeOptions *struct {
		NoCopy       bool              `json:"no_copy"`
		Labels       map[string]string `json:"labels"`
		DriverConfig *struct {
			Name    string            `json:"name"`
			Options map[string]string `json:"options"`
		} `json:"driver_config"`
	} `json:"volume_options"`
	TmpfsOptions *struct {
		Size int64       `json:"size"`
		Mode fs.FileMode `json:"mode"`
	} `json:"tmpfs_options"`
}

func (c *config) addMounts(host *container.HostConfig, spec driver.Task) error {
	var targets []string
	for i, volume := range c.Volumes {
		source, rest, _ := strings.Cut(volume, ":")
		target, _, _ := strings.Cut(rest, ":")
		if err := checkVolume(i, volume); err != nil {
			return err
		}
		if c.VolumeDriver == "" {
			var err error
			if source, err = hostPath(spec, source); err != nil {
				return fmt.Errorf("volumes: entry %d: %w", i+1, err)
			}
		}
		host.Binds, targets = append(host.Binds, source+":"+rest), append(targets, path.Clean(target))
	}
	for i, option := range slices.Concat(c.Mount, c.Mounts) {
		if err := option.check("mount", i); err != nil {
			return err
		}
		m, err := option.mount(spec)
		if err != nil {
			return fmt.Errorf("mount %d: %w", i+1, err)
		}
		host.Mounts, targets = append(host.Mounts, m), append(targets, path.Clean(m.Target))
	}
	for _, m := range spec.Mounts {
		if err := addVolume(host, m); err != nil {
			return err
		}
		targets = append(targets, m.Target)
	}
	host.Tmpfs = map[string]string{}
	for _, entry := range c.Tmpfs {
		target, options, _ := strings.Cut(entry, ":")
		host.Tmpfs[target], targets = options, append(targets, path.Clean(target))
	}

	// Files are replaced by rename, which shows only through a mount of their folder.
	for _, dir := range [][2]string{
		{filepath.Join(spec.Dir, "local"), "/local"},
		{spec.Secrets(), "/secrets"},
		{spec.AllocDir, "/alloc"},
	} {
		if slices.Contains(targets, dir[1]) {
			continue // the job has put something there itself
		}
		source, err := hostPath(spec, dir[0])
		if err != nil {
			return fmt.Errorf("mount %s: %w", dir[1], err)
		}
		host.Mounts = append(host.Mounts, mount.Mount{Type: mount.TypeBind, Source: source, Target: dir[1]})
	}
	return nil
}

var propagations = [...]mount.Propagation{
	driver.Private: mount.PropagationRPrivate, driver.HostToTask: mount.PropagationRSlave, driver.Bidirectional: mount.PropagationRShared,
}

// addVolume mounts a host volume. A daemon would make a missing source, and so hide that a disk is absent.
func addVolume(host *container.HostConfig, m driver.Mount) error {
	if _, err := os.Stat(m.Source); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the host volume %s does not exist", m.Source)
	}
	if m.SELinuxLabel == "" {
		host.Mounts = append(host.Mounts, mount.Mount{
			Type: mount.TypeBind, Source: m.Source, Target: m.Target, ReadOnly: m.ReadOnly,
			BindOptions: &mount.BindOptions{Propagation: propagations[m.Propagation]},
		})
		return nil
	}
	// Only the older form of a mount takes a label.
	if strings.Contains(m.Source+m.Target, ":") {
		return fmt.Errorf("the host volume %s has an selinux_label, so neither of its paths may hold a colon", m.Source)
	}
	options := m.SELinuxLabel + "," + string(propagations[m.Propagation])
	if m.ReadOnly {
		options += ",ro"
	}
	host.Binds = append(host.Binds, m.Source+":"+m.Target+":"+options)
	return nil
}

func (o mountOption) mount(spec driver.Task) (m mount.Mount, err error) {
	m = mount.Mount{Type: cmp.Or(mount.Type(o.Type), mount.TypeVolume), Source: o.Source, Target: o.Target, ReadOnly: o.Readonly}
	if b := o.BindOptions; b != nil {
		m.BindOptions = &mount.BindOptions{Propagation: mount.Propagation(b.Propagation)}
	}
	if v := o.VolumeOptions; v != nil {
		m.VolumeOptions = &mount.VolumeOptions{NoCopy: v.NoCopy, Labels: v.Labels}
		if v.DriverConfig != nil {
			m.VolumeOptions.DriverConfig = &mount.Driver{Name: v.DriverConfig.Name, Options: v.DriverConfig.Options}
		}
	}
	if t := o.TmpfsOptions; t != nil {
		m.TmpfsOptions = &mount.TmpfsOptions{SizeBytes: t.Size, Mode: t.Mode}
	}
	if m.Type == mount.TypeBind {
		m.Source, err = hostPath(spec, m.Source)
	}
	return m, err
}

// hostPath makes a mount's source absolute. The daemon follows links as root, so a source
// in a folder that a task can change must stay inside it; a [hold] keeps it so. Such a
// source is made as a folder if it does not exist.
func hostPath(spec driver.Task, source string) (string, error) {
	source = absolute(spec, source)
	top, rel := taskFolder(spec, source)
	if top == "" {
		return source, nil
	}
	root, err := os.OpenRoot(top)
	if err != nil {
		return "", err
	}
	defer root.Close()
	if _, err = root.Stat(rel); errors.Is(err, fs.ErrNotExist) {
		err = makeSource(spec, root, rel)
	}
	if err != nil {
		return "", fmt.Errorf("its source cannot be used: %w", withoutPath(err))
	}
	return source, nil
}

// makeSource makes a folder that the container can write to, as it can to /local and /alloc.
func makeSource(spec driver.Task, root *os.Root, rel string) error {
	if err := root.MkdirAll(rel, 0o755); err != nil {
		return err
	}
	uid, gid, mode := -1, driver.AllocGroup, fs.FileMode(0o775)
	if root.Name() != spec.AllocDir {
		local, err := os.Lstat(filepath.Join(spec.Dir, "local"))
		if err != nil || !local.IsDir() || root.Name() != spec.Dir && root.Name() != spec.SecretsDir {
			return nil //nolint:nilerr // there is no folder to take after
		}
		uid, gid = ownerOf(local)
		mode = local.Mode().Perm()
	}
	folder, err := root.OpenFile(rel+"/.", os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := folder.Chown(uid, gid); errors.Is(err, fs.ErrPermission) {
		return nil // only root gives folders away
	} else if err != nil {
		return err
	}
	return folder.Chmod(mode)
}
