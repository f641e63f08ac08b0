package driver

import "fmt"

// Errorf formats an error of the given kind, such as [ErrFatal]. Unlike wrapping
// the kind with %w, it keeps the kind's own words out of the message.
func Errorf(kind error, format string, args ...any) error {
	return &kindError{error: fmt.Errorf(format, args...), kind: kind}
}

type kindError struct {
	error
	kind error
}

func (e *kindError) Unwrap() []error { return []error{e.kind, e.error} }
