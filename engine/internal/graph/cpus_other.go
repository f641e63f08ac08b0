//go:build !linux

package graph

// UsableCPUs lists none, as only Linux ties tasks to CPUs.
func UsableCPUs() []int { return nil }
