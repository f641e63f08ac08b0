package driver

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/reconcile/reconcile/plugins/internal/wire"
)

// OptionError says what is wrong with the value of an option. It is [ErrFatal].
type OptionError struct {
	// Option is a name at the top of the config block, or empty for the whole block.
	Option string

	// Problem must not quote the value, which may be a secret.
	Problem string
}

// BadOption returns an [OptionError], which validate reports at the option's line.
func BadOption(option, format string, args ...any) error {
	return &OptionError{Option: option, Problem: fmt.Sprintf(format, args...)}
}

func (e *OptionError) Error() string {
	if e.Option == "" {
		return "config: " + e.Problem
	}
	return "config: " + e.Option + ": " + e.Problem
}

// Unwrap returns [ErrFatal].
func (e *OptionError) Unwrap() error { return ErrFatal }

// Problems returns what is wrong with the values of a config that fits i.Options.
func (i Info) Problems(config []byte) []OptionError {
	_, err := parseDurations(Type{Kind: Object, Fields: i.Options}, config)
	if err == nil && i.CheckConfig != nil {
		err = survive(nil, func() error { return i.CheckConfig(Task{Config: config}) })
	}
	return problemsIn(err)
}

func (i Info) checksConfig() bool {
	return i.CheckConfig != nil || Type{Kind: Object, Fields: i.Options}.holdsDuration()
}

func problemsIn(err error) (problems []OptionError) {
	if err == nil {
		return nil
	}
	if kinded, ok := err.(*kindError); ok { //nolint:errorlint // its kind is no problem of its own
		return problemsIn(kinded.error)
	}
	one, named := errors.AsType[*OptionError](err)
	if joined, ok := err.(interface{ Unwrap() []error }); ok && named {
		for _, part := range joined.Unwrap() {
			problems = append(problems, problemsIn(part)...)
		}
		return problems
	}
	if named {
		return []OptionError{*one}
	}
	return []OptionError{{Problem: strings.ReplaceAll(err.Error(), "\n", "; ")}}
}

func (s *server) CheckConfig(_ context.Context, req *wire.CheckConfigRequest) (*wire.CheckConfigResponse, error) {
	reply := new(wire.CheckConfigResponse)
	for _, p := range s.plugin.Info.Problems(req.GetConfig()) {
		reply.Problems = append(reply.Problems, &wire.Problem{
			Option: strings.ToValidUTF8(p.Option, "?"), Text: strings.ToValidUTF8(p.Problem, "?"),
		})
	}
	return reply, nil
}
