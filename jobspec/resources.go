package jobspec

import (
	"cmp"

	"github.com/hashicorp/hcl/v2"
)

var resourcesSchema = &blockSchema{
	args:   "cores:number cpu:number memory:number memory_max:number ~disk:number ~iops:number ~secrets:number",
	blocks: []nested{{"network*", networkSchema}, {"~numa", numaSchema}, {"!device*", deviceSchema}},
}

// resourceArguments gives the argument of a resources block that sets a variable.
var resourceArguments = map[string]string{"NOMAD_CPU_LIMIT": "cpu", "NOMAD_MEMORY_LIMIT": "memory", "NOMAD_MEMORY_MAX_LIMIT": "memory_max"}

// amount reads an argument of the task's resources, with Nomad's default.
func (s *taskSource) amount(name string) int64 {
	resources := s.node.block("resources")
	var fallback int64
	switch {
	case name == "memory":
		fallback = 300
	case name == "cpu" && resources.number("cores", 0) == 0:
		fallback = 100
	}
	return cmp.Or(resources.number(name, 0), fallback)
}

// Resources holds the amounts that a resources block writes. One that it leaves out is 0,
// and is no limit.
type Resources struct {
	CPU       int // in MHz, which counts as a weight
	Cores     int
	Memory    int // in MiB
	MemoryMax int // likewise, or -1 for no bound above Memory

	Range hcl.Range
}

// IsZero reports whether the task writes no amount.
func (r Resources) IsZero() bool { return r == Resources{Range: r.Range} }

func resources(n *node) Resources {
	if n == nil {
		return Resources{}
	}
	amount := func(name string, least int64) int { return int(min(max(n.number(name, 0), least), unbounded)) }
	return Resources{CPU: amount("cpu", 0), Cores: amount("cores", 0), Memory: amount("memory", 0), MemoryMax: amount("memory_max", -1), Range: n.rng}
}
