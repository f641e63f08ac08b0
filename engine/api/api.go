// Package api holds what passes between the engine and its callers: the reports that
// it makes, and the queries for them. The JSON of a report is what --json prints and
// what the control socket carries, so a field may be added but never changed.
package api
