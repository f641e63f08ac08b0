package jobspec

import "cmp"

var resourcesSchema = &blockSchema{
	args:   "~cores:number ~cpu:number ~disk:number ~iops:number ~memory:number ~memory_max:number ~secrets:number",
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
