// Package sim is a seeded simulation of the engine, and consists of tests alone.
//
// It runs the real graph in a model world: a clock that the test moves, a store
// and files in memory, a driver whose processes remember what they have read, and
// a Consul and a Vault that can fail. A write or a call can be the engine's last, or be
// held while the world moves on. An oracle, which judges by what crosses those edges,
// checks all the while that the engine keeps its promises. docs/reliability.md lists
// them, and each excuse that the oracle accepts.
//
//	go test ./engine/internal/sim -run TestRandomHistories -histories 100000
//	go test ./engine/internal/sim -run TestRandomHistories -seed 42 -v
package sim
