// Package fetch gets one download from an HTTP or a Git server, and unpacks it. It makes one
// attempt. No error of its quotes a URL's user, password or query, or a header.
package fetch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/docker/go-units"

	"github.com/reconcile/reconcile/engine/internal/kinds/artifact/unpack"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/jobspec"
)

// Patience is how long a server may send next to nothing.
const Patience = 30 * time.Second

// ErrUnchanged says that the server still has what [Attempt.Have] stands for.
var ErrUnchanged = errors.New("unchanged")

// Attempt is one try at a download.
type Attempt struct {
	jobspec.Download

	// Dir is the folder to fill. Run makes it, and removes it unless all goes well.
	Dir string

	// Have is the Validator of an earlier result, if there is one.
	Have Validator

	Patience time.Duration

	// RetryAfter is set if the server has asked for a pause.
	RetryAfter time.Duration

	received, expected, unpacked atomic.Int64
}

// Validator is what a server can tell a content by. Its JSON form is stored.
type Validator struct {
	ETag         string `json:"etag,omitempty"`
	LastModified string `json:"last_modified,omitempty"`
	Commit       string `json:"commit,omitempty"`
}

// Result is what a folder was filled with. Its JSON form is stored.
type Result struct {
	Digest    string    `json:"digest"`
	Size      int64     `json:"size"`
	Validator Validator `json:"validator,omitzero"`
}

// Work returns a number that grows as the attempt gets on. It may be called during Run.
func (a *Attempt) Work() int64 { return a.received.Load() + a.unpacked.Load() }

// Progress says how far it has come. It may be called during Run.
func (a *Attempt) Progress() string {
	size := func(n *atomic.Int64) string { return units.BytesSize(float64(n.Load())) }
	switch {
	case a.unpacked.Load() > 0:
		return "unpacked " + size(&a.unpacked)
	case a.received.Load() == 0:
		return "waiting for the server"
	case a.expected.Load() > 0:
		return fmt.Sprintf("received %s of %s", size(&a.received), size(&a.expected))
	}
	return "received " + size(&a.received)
}

// Run makes the attempt.
func (a *Attempt) Run(ctx context.Context) (r Result, err error) {
	scratch := filepath.Join(a.Dir, "scratch")
	b := &unpack.Builder{Dir: a.Dir, MaxSize: a.MaxSize, Worked: func(n int64) { a.unpacked.Add(n) }}
	err = os.MkdirAll(scratch, 0o700)
	if err == nil && a.Git {
		r.Validator, err = a.clone(ctx, scratch, b)
	} else if err == nil {
		r.Validator, err = a.download(ctx, scratch, b)
	}
	if err == nil {
		err = os.RemoveAll(scratch)
	}
	if err == nil {
		r.Digest, r.Size, err = b.Finish()
	}
	if err != nil {
		_ = os.RemoveAll(a.Dir) // or else the next sweep does
	}
	return r, a.ofDisk(err)
}

// ofDisk words an error of the file system without the name of a temporary file.
func (a *Attempt) ofDisk(err error) error {
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		err = file.Err
	} else if link, ok := errors.AsType[*os.LinkError](err); ok {
		err = link.Err
	} else if !errors.Is(err, syscall.ENOSPC) {
		return err
	}
	return event.DiskFailing.Wrap(fmt.Errorf("cannot write to %s: %w", filepath.Dir(a.Dir), err))
}

func (a *Attempt) stalled() error {
	return fmt.Errorf("%w: the server stalled for %s", fault.ErrUnreachable, a.Patience)
}
