package jobspec

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strconv"

	"github.com/hashicorp/hcl/v2"
)

// Port is a labelled port of each instance of a group.
type Port struct {
	Label  string
	Static int // 0 has the engine pick one
	To     int // the port inside a container; 0 for the same
}

var networkSchema = &blockSchema{
	args:   "mode:fixed hostname ~cidr ~device ~ip ~mbits:number",
	blocks: []nested{{"port*", portSchema}, {"reserved_ports*", portSchema}, {"cni", cniSchema}, {"dns", dnsSchema}},
}

var portSchema = &blockSchema{label: labelRequired, args: "static:number to:number ~host_network ~ignore_collision:bool"}

var (
	ruleOneInstancePerHost     = NewRule("one-instance-per-host", "One instance per host")
	rulePortLabelUsedTwice     = NewRule("port-label-used-twice", "Port label used twice")
	ruleStaticPortUsedTwice    = NewRule("static-port-used-twice", "Static port used twice")
	ruleTwoPortsForOneVariable = NewRule("two-ports-for-one-variable", "Two ports for one variable")
	ruleUnknownPort            = NewRule("unknown-port", "Unknown port")
)

// networks gathers the group's ports, also from its tasks' resources blocks.
func (l *loader) networks(g *groupSource, group *node, tasks []*node) {
	owners := []*node{group}
	for _, t := range tasks {
		owners = append(owners, t.block("resources"))
	}
	for i, owner := range owners {
		seen := names{}
		for network := range owner.all("network") {
			g.partial = g.partial || network.partial
			l.sharedNetwork(g, network, i > 0)
			for _, b := range network.blocks {
				if b.name != "port" && b.name != "reserved_ports" || !seen.declare(l.report, "port", b.label(), b.rng) {
					continue
				}
				if other := g.ports[b.label()]; other != nil {
					if own := g.relabel(b, tasks[i-1].label()); own != nil {
						l.addPort(g, own)
						continue
					}
					l.refusef(b.rng, rulePortLabelUsedTwice, "Ports belong to the group, and %q is already declared at %s.", b.label(), place(other.rng))
					continue
				}
				l.addPort(g, b)
				if i > 0 {
					task := tasks[i-1].label()
					g.portTasks[b.label()], g.taskPortVariables[variableName(task+"_"+b.label())] = task, true
				}
			}
		}
	}
}

func (l *loader) addPort(g *groupSource, n *node) {
	// Nomad takes to = -1 for "the same as on the host".
	p := Port{Label: n.label(), Static: l.between(n, "static", 0, 0, 65535), To: max(0, l.between(n, "to", 0, -1, 65535))}
	if p.Static != 0 && g.Count > 1 {
		l.warnf(n.at("static"), ruleOneInstancePerHost, "Only one instance on a host can have port %d, so this host runs 1 of the group's %d. To run them all, leave out static and use ${NOMAD_PORT_%s}.", p.Static, g.Count, p.Label)
		g.Count = 1
	}
	g.Ports = append(g.Ports, p)
	g.ports[p.Label] = n
	name := variableName(p.Label)
	if other := g.portVariables[name]; other != nil {
		l.warnf(n.rng, ruleTwoPortsForOneVariable, "The environment has NOMAD_PORT_%s for only one of %q and %q (%s). Rename one.", name, p.Label, other.label(), place(other.rng))
	}
	g.portVariables[name] = n
}

func (g *groupSource) checkPort(r *report, label string, at hcl.Range) {
	if g.ports[label] == nil && !g.partial {
		r.errorf(at, ruleUnknownPort, "The group %q has no port %q in a network block.%s", g.Name, label, r.suggest(label, maps.Keys(g.ports)))
	}
}

// isContainer reports whether the task's driver is one of the two whose options are known here.
func (t *Task) isContainer() bool { return t.Driver == "docker" || t.Driver == "podman" }

// checkConfigPorts checks the option by which container drivers refer to ports.
func (l *loader) checkConfigPorts(s *taskSource) {
	config := s.node.block("config")
	a := config.attr("ports")
	if !s.loaded.isContainer() || !a.usable() || a.runtime {
		return
	}
	if labels, err := typeNames.convert(a.value); err == nil {
		for i, label := range stringsOf(labels) {
			s.group.checkPort(l.report, label, config.itemAt("ports", i))
		}
	}
}

// checkStaticPorts checks all jobs together, as they share one host.
func checkStaticPorts(jobs []*Job, r *report) {
	type owner struct {
		job   *Job
		group *Group
		at    hcl.Range
	}
	taken := map[int]owner{}
	for _, job := range jobs {
		for _, g := range job.Groups {
			if g.Count == 0 || len(g.Tasks) == 0 {
				continue
			}
			for _, p := range g.Ports {
				at := g.Tasks[0].source.group.ports[p.Label].at("static")
				switch first, dup := taken[p.Static]; {
				case p.Static == 0:
				case !dup:
					taken[p.Static] = owner{job, g, at}
				case first.group != g && (first.job == job || first.job.Name != job.Name):
					r.refusef(at, ruleStaticPortUsedTwice, "All groups run on one host, where the group %q has port %d already (%s).", first.group.Name, p.Static, place(first.at))
				}
			}
		}
	}
}

// portPrefixes are followed by a port's label in the name of a variable.
var portPrefixes = []string{"NOMAD_PORT_", "NOMAD_IP_", "NOMAD_ADDR_", "NOMAD_HOST_PORT_", "NOMAD_HOST_IP_", "NOMAD_HOST_ADDR_", "NOMAD_ALLOC_PORT_"}

// taskPortPrefixes are also followed by TASK_LABEL, for a port in a task's resources.
var taskPortPrefixes = portPrefixes[:3]

// addPortVariables sets the variables of an instance's ports, spelling labels in each
// of the ways given. Where names meet, a label that is spelt as it was written wins.
func (s *taskSource) addPortVariables(env map[string]string, in *Instance, spellings ...func(string) string) {
	g := s.group
	each := func(visit func(p Port, host string)) {
		for _, p := range g.Ports {
			if number := cmp.Or(in.Ports[p.Label], p.Static); number != 0 {
				visit(p, strconv.Itoa(number))
			}
		}
	}
	set := func(label, host, inside string) {
		env["NOMAD_PORT_"+label], env["NOMAD_IP_"+label], env["NOMAD_ADDR_"+label] = inside, in.IP(), net.JoinHostPort(in.IP(), host)
	}
	each(func(p Port, host string) {
		if task := g.portTasks[p.Label]; task != "" && !in.FirstRelease {
			for _, spell := range spellings {
				set(spell(task+"_"+p.Label), host, host)
			}
		}
	})
	setAll := func(p Port, label, host string) {
		inside := host
		if p.To != 0 {
			inside = strconv.Itoa(p.To)
		}
		set(label, host, inside)
		env["NOMAD_ALLOC_PORT_"+label], env["NOMAD_HOST_PORT_"+label] = inside, host
		env["NOMAD_HOST_IP_"+label], env["NOMAD_HOST_ADDR_"+label] = in.IP(), net.JoinHostPort(in.IP(), host)
	}
	for _, exact := range []bool{false, true} {
		each(func(p Port, host string) {
			for _, spell := range spellings {
				if label := spell(p.Label); (label == p.Label) == exact {
					setAll(p, label, host)
				}
			}
		})
	}
	each(func(p Port, host string) {
		if own := s.loaded.PortLabel(p); p.Label == s.loaded.Name+"_"+own {
			for _, spell := range spellings {
				setAll(p, spell(own), host)
			}
		}
	})
}

func (g *groupSource) lacksPort(r *report, prefix, label string) lack {
	name := variableName(label)
	if g.partial || g.portVariables[name] != nil || g.taskPortVariables[name] && slices.Contains(taskPortPrefixes, prefix) {
		return lack{}
	}
	return lack{ruleUnknownPort, " The group \"" + g.Name + "\" has no port \"" + label + "\"." + r.suggest(label, maps.Keys(g.ports))}
}
