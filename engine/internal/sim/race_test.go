//go:build race

package sim

// The race detector makes a history ten times as slow.
const defaultHistories = 100
