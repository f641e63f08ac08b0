package jobspec

import (
	"cmp"
	"strconv"
)

// portPrefixes are followed by a port's label in the name of a variable.
var portPrefixes = []string{"NOMAD_PORT_", "NOMAD_IP_", "NOMAD_ADDR_", "NOMAD_HOST_PORT_", "NOMAD_HOST_IP_", "NOMAD_HOST_ADDR_", "NOMAD_ALLOC_PORT_"}

// taskPortPrefixes are also followed by TASK_LABEL, for a port in a task's resources.
var taskPortPrefixes = portPrefixes[:3]

// addPortVariables sets the variables of an instance's ports, spelling labels in each
// of the ways given. Where names meet, a label that is spelt as it was written wins.
func (g *groupSource) addPortVariables(env map[string]string, in *Instance, spellings ...func(string) string) {
	each := func(visit func(p Port, host string)) {
		for _, p := range g.Ports {
			if number := cmp.Or(in.Ports[p.Label], p.Static); number != 0 {
				visit(p, strconv.Itoa(number))
			}
		}
	}
	set := func(label, host, inside string) {
		env["NOMAD_PORT_"+label], env["NOMAD_IP_"+label], env["NOMAD_ADDR_"+label] = inside, loopback, loopback+":"+host
	}
	each(func(p Port, host string) {
		if task := g.portTasks[p.Label]; task != "" && !in.FirstRelease {
			for _, spell := range spellings {
				set(spell(task+"_"+p.Label), host, host)
			}
		}
	})
	for _, exact := range []bool{false, true} {
		each(func(p Port, host string) {
			inside := host
			if p.To != 0 {
				inside = strconv.Itoa(p.To)
			}
			for _, spell := range spellings {
				if label := spell(p.Label); (label == p.Label) == exact {
					set(label, host, inside)
					env["NOMAD_ALLOC_PORT_"+label], env["NOMAD_HOST_PORT_"+label] = inside, host
					env["NOMAD_HOST_IP_"+label], env["NOMAD_HOST_ADDR_"+label] = loopback, loopback+":"+host
				}
			}
		})
	}
}
