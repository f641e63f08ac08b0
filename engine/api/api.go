// Package api holds what passes between the engine and its callers: the reports that
// it makes, and the queries for them. The JSON of a report is what --json prints and
// what the control socket carries, so a field may be added but never changed.
package api

import "errors"

var (
	// ErrInvalid says that job files were refused. The [Report] says why.
	ErrInvalid = errors.New("the job files are not valid")

	// ErrNoEngine says that no engine runs on a data directory.
	ErrNoEngine = errors.New("no engine is running")
)
