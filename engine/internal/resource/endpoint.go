package resource

import (
	"cmp"
	"strconv"
)

// Endpoint returns where a service or a check of the task is reached, from the
// address and the port, a label or a number, that its block gives.
func (t *Task) Endpoint(address, port string) (host string, number int) {
	number, labelled := t.Instance.Ports[port]
	if !labelled {
		number, _ = strconv.Atoi(port) // a service may have no port
		if n := t.Spec.Network; n != nil && n.Name != "" && address == "" {
			number = t.published(number)
		}
	}
	return cmp.Or(address, t.Instance.IP()), number
}

// published returns the host's port that leads to a port of the group's own network.
func (t *Task) published(inside int) int {
	for _, p := range t.Group.Ports {
		if p.To != 0 && p.To == inside {
			return t.Instance.Ports[p.Label]
		}
	}
	return inside
}

// Behind returns the container's port to which one of the group's ports of the host leads, or 0.
func (t *Task) Behind(host int) int {
	for _, p := range t.Group.Ports {
		if t.Container && t.Instance.Ports[p.Label] == host {
			return cmp.Or(max(p.To, 0), host)
		}
	}
	return 0
}

// Names gives addresses to blocks whose names need not differ.
type Names map[string]bool

// Unique returns name, with a number after it if it has been given out before.
func (n Names) Unique(name string) string {
	unique := name
	for i := 2; n[unique]; i++ {
		unique = name + "-" + strconv.Itoa(i)
	}
	n[unique] = true
	return unique
}
