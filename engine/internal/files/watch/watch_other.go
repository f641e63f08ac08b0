//go:build !linux

package watch

import (
	"errors"

	"github.com/hashicorp/go-hclog"
)

// Watcher exists on Linux only.
type Watcher struct{}

// New fails on this system.
func New(hclog.Logger, func(key string)) (*Watcher, error) {
	return nil, errors.New("files can be watched on Linux only")
}

// Set does nothing on this system.
func (*Watcher) Set(string, ...string) {}

// SetFolder does nothing on this system.
func (*Watcher) SetFolder(_, _ string) {}

// Close does nothing on this system.
func (*Watcher) Close() error { return nil }
