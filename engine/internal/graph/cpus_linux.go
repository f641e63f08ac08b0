package graph

import "golang.org/x/sys/unix"

// UsableCPUs lists those that this process may run on.
func UsableCPUs() (cpus []int) {
	var set unix.CPUSet
	_ = unix.SchedGetaffinity(0, &set) // with none, no task is tied to any
	for cpu := 0; len(cpus) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}
