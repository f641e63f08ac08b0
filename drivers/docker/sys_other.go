//go:build !linux

package docker

import (
	"context"
	"errors"
	"io/fs"
	"time"
)

func pin(_, _, _ string, _ bool, _ time.Time) (bool, error) { return false, errCannotPin }

func unmount(string) {}

type pathWatch struct{}

func newPathWatch() (*pathWatch, error) { return nil, errors.ErrUnsupported }

func (*pathWatch) add(_, _ string) error { return errors.ErrUnsupported }

func (*pathWatch) changed() bool { return true }

func (*pathWatch) close() {}

func ownerOf(fs.FileInfo) (uid, gid int) { return -1, -1 }

func linksOf(fs.FileInfo) uint64 { return 1 }

func (*task) signalWrapped(context.Context, string) func(context.Context) { return nil }
