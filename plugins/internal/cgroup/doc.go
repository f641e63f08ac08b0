// Package cgroup gives a task control groups of its own, under either version of them.
//
// It writes only below a cgroup that was delegated to it. Under version 1 that is the
// caller's own, in each hierarchy that the caller may write to.
package cgroup
