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
	}
	return cmp.Or(address, "127.0.0.1"), number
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
