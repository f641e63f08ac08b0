package jobspec

import (
	"fmt"
	"maps"
	"path"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

// VolumeMount is a volume_mount block, joined with the group's volume that it names.
type VolumeMount struct {
	Source      string // the host volume's name, which ends in [INDEX] with per_alloc
	Destination string // clean and absolute
	ReadOnly    bool

	Propagation  string // "private", "host-to-task" or "bidirectional"
	SELinuxLabel string

	Range hcl.Range
}

var (
	volumeSchema = &blockSchema{
		label:  labelRequired,
		args:   "source:fixed type:host|csi read_only:bool per_alloc:bool ~access_mode ~attachment_mode ~sticky:bool",
		public: "source",
		blocks: []nested{{"~mount_options", mountOptionsSchema}},
	}
	volumeMountSchema = &blockSchema{
		args: "volume:fixed destination read_only:bool propagation_mode:private|host-to-task|bidirectional selinux_label:fixed",
	}
)

var (
	ruleUnknownVolume = NewRule("unknown-volume", "Unknown volume")
	ruleInvalidMount  = NewRule("invalid-mount", "Invalid mount")
)

// volumes gathers and checks the group's volume blocks.
func (l *loader) volumes(g *groupSource) {
	seen := names{}
	g.volumes = map[string]*node{}
	for n := range g.node.all("volume") {
		if first, dup := seen[n.label()]; dup {
			l.duplicate("volume", n.label(), n.rng, first)
			continue
		}
		seen[n.label()], g.volumes[n.label()] = n.rng, n
		switch {
		case n.word("type", "host") == "csi":
			l.unsupported("CSI volumes", n.at("type"))
		case !n.has("source"):
			l.errorf(n.rng, ruleInvalidMount, "The volume %q needs a source, which is the name of a volume of the host.", n.label())
		case n.attr("source").usable():
			l.checkName("volume source", n.word("source", ""), n.at("source"))
		}
	}
}

func (d *decoder) volumeMounts() (mounts []VolumeMount) {
	g, taken := d.source.group, map[string]hcl.Range{}
	for n := range d.source.node.all("volume_mount") {
		name, destination := n.word("volume", ""), d.text(n, "destination", forInputs)
		volume := g.volumes[name]
		switch {
		case !n.has("volume") || !n.has("destination"):
			d.errorf(n.rng, ruleInvalidMount, "A volume_mount needs a volume and a destination.")
		case volume == nil && name != "" && !g.partial:
			d.errorf(n.at("volume"), ruleUnknownVolume, "The group %q has no volume %q.%s", g.Name, name, d.suggest(name, maps.Keys(g.volumes)))
		}
		if volume == nil || destination == "" {
			continue
		}
		m := VolumeMount{
			// A relative destination starts at the task directory, which is the root in Nomad.
			Source: volume.word("source", ""), Destination: path.Join("/", destination),
			ReadOnly:    n.flag("read_only", false) || volume.flag("read_only", false),
			Propagation: n.word("propagation_mode", "private"), SELinuxLabel: n.word("selinux_label", ""), Range: n.rng,
		}
		if d.instance != nil && volume.flag("per_alloc", false) {
			m.Source += fmt.Sprintf("[%d]", d.instance.Index)
		}
		if label := m.SELinuxLabel; label != "" && label != "z" && label != "Z" {
			d.errorf(n.at("selinux_label"), ruleInvalidMount, "selinux_label must be \"z\" or \"Z\".")
		}
		switch first, dup := taken[m.Destination]; {
		case m.Destination == "/" || strings.ContainsRune(m.Destination, 0):
			d.errorf(n.at("destination"), ruleInvalidMount, "The destination must be a path below /.")
		case dup:
			d.errorf(n.at("destination"), ruleInvalidMount, "The volume_mount at %s has the same destination.", place(first))
		}
		mounts, taken[m.Destination] = append(mounts, m), n.rng
	}
	return mounts
}
