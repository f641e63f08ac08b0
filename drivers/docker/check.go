package docker

import (
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/mount"

	"github.com/reconcile/reconcile/plugins/driver"
)

// checkConfig finds what is wrong with a config on any host.
func (l dialect) checkConfig(spec driver.Task) error {
	c, err := l.decode(spec)
	if err != nil {
		return err
	}
	// The group's ports are not known here.
	for _, label := range slices.AppendSeq(slices.Clone(c.Ports), maps.Keys(c.PortMap)) {
		spec.Ports = append(spec.Ports, driver.Port{Label: label})
	}
	_, err = c.unmounted(spec)
	problems := []error{err}
	for i, volume := range c.Volumes {
		problems = append(problems, checkVolume(i, volume))
	}
	for i, m := range c.Mount {
		problems = append(problems, m.check("mount", i))
	}
	for i, m := range c.Mounts {
		problems = append(problems, m.check("mounts", i))
	}
	return errors.Join(problems...)
}

func checkVolume(index int, volume string) error {
	if source, target, _ := strings.Cut(volume, ":"); source == "" || !path.IsAbs(target) {
		return driver.BadOption("volumes", "entry %d is not SOURCE:/TARGET or SOURCE:/TARGET:OPTIONS", index+1)
	}
	return nil
}

func (o mountOption) check(option string, index int) error {
	switch kind := mount.Type(o.Type); {
	case kind == mount.TypeBind && o.Source == "":
		return driver.BadOption(option, "entry %d: a bind mount needs a source", index+1)
	case !slices.Contains([]mount.Type{"", mount.TypeBind, mount.TypeVolume, mount.TypeTmpfs}, kind):
		return driver.BadOption(option, "entry %d: the type must be bind, volume or tmpfs", index+1)
	}
	return nil
}
