// Package task is the node that owns a task's process: it starts it once its
// inputs are in place, finds it again after a crash, delivers changes to it, and
// stops it.
//
// A task is a state machine. [step] decides, and does nothing; the node in node.go
// gathers the facts for it, and perform.go carries out the commands that it returns.
// Each state has its decisions in a file: start.go, deliver.go, stop.go and exit.go.
//
// For each process the store keeps the version of each input that it has been
// given. An action is pending exactly when that differs from the current version, so
// it is derived on every pass and never has to be remembered.
package task
