package engine

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/control"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/jobspec"
)

// ErrNoEngine says that no engine runs on a data directory.
var ErrNoEngine = control.ErrNoEngine

// statusTimeout keeps a monitoring script from hanging on an engine that is frozen.
const statusTimeout = 15 * time.Second

// Client talks to the engine that runs on a data directory. Its methods take any
// ending of an address that is unambiguous, and return the whole of it.
type Client struct {
	DataDir string
}

func (c Client) socketDir() string {
	dir, err := filepath.Abs(c.DataDir)
	if err != nil {
		dir = c.DataDir
	}
	return datadir.Control(dir)
}

// Status returns the state of every resource.
func (c Client) Status(ctx context.Context) (api.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	return statusMethod.Call(ctx, c.socketDir(), none{})
}

// Stop stops the tasks and the engine, and returns when the data directory is free.
func (c Client) Stop(ctx context.Context) error {
	if _, err := stopMethod.Call(ctx, c.socketDir(), none{}); err != nil {
		return err
	}
	return datadir.AwaitUnlocked(ctx, c.DataDir)
}

// Reload has the engine apply its job files again. It returns their diagnostics
// as text, also when it refuses them.
func (c Client) Reload(ctx context.Context, prune bool) (string, error) {
	reply, err := reloadMethod.Call(ctx, c.socketDir(), reloadRequest{Prune: prune})
	if err == nil && reply.Refusal != "" {
		err = errors.New(reply.Refusal)
	}
	return reply.Diagnostics, err
}

// Rotate renews a resource now, or starts the rotation of a signer or an issuer.
// With revoke, their old key is dropped as soon as nothing uses it.
func (c Client) Rotate(ctx context.Context, address string, revoke bool) (string, error) {
	return rotateMethod.Call(ctx, c.socketDir(), actionRequest{Address: address, Revoke: revoke})
}

// Restart restarts a task, or starts again one that has ended.
func (c Client) Restart(ctx context.Context, task string) (string, error) {
	return restartMethod.Call(ctx, c.socketDir(), actionRequest{Address: task})
}

// Signal sends a signal to a task.
func (c Client) Signal(ctx context.Context, task, signal string) (string, error) {
	signal, err := jobspec.ParseSignal(signal)
	if err != nil {
		return "", err
	}
	return signalMethod.Call(ctx, c.socketDir(), actionRequest{Address: task, Signal: signal})
}
