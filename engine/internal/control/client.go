package control

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/jobspec"
)

// statusTimeout keeps a monitoring script from hanging on an engine that is frozen.
const statusTimeout = 15 * time.Second

// Client talks to the engine that runs on a data directory. Its methods take any
// ending of an address that is unambiguous, and return the whole of it.
type Client struct {
	DataDir string
}

func (c Client) socketDir() string { return datadir.Control(c.DataDir) }

// Status returns the state of every resource.
func (c Client) Status(ctx context.Context) (api.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	status, err := Status.call(ctx, c.socketDir(), None{})
	for i, r := range status.Resources {
		status.Resources[i].Reason = cmp.Or(r.Reason, string(event.Unrecorded))
	}
	return status, err
}

// Nodes returns the live hosts of the engine's store, by name.
func (c Client) Nodes(ctx context.Context) ([]api.Node, error) {
	return Nodes.call(ctx, c.socketDir(), None{})
}

// Variable has the engine read or write its variables.
func (c Client) Variable(ctx context.Context, q VariableRequest) (VariableReply, error) {
	return Variable.call(ctx, c.socketDir(), q)
}

// Backup has the engine seal its signers, issuer keys and variables.
func (c Client) Backup(ctx context.Context) (BackupReply, error) {
	return Backup.call(ctx, c.socketDir(), None{})
}

// Stop stops the tasks and the engine, and returns when the data directory is free.
func (c Client) Stop(ctx context.Context) error {
	if _, err := Stop.call(ctx, c.socketDir(), None{}); err != nil {
		return err
	}
	return datadir.AwaitUnlocked(ctx, c.DataDir)
}

// Reload has the engine apply its job files again. It returns their diagnostics
// as text, also when it refuses them.
func (c Client) Reload(ctx context.Context, prune bool) (string, error) {
	reply, err := Reload.call(ctx, c.socketDir(), ReloadRequest{Prune: prune})
	if err == nil && reply.Refusal != "" {
		err = errors.New(reply.Refusal)
	}
	return reply.Diagnostics, err
}

// Rotate renews a resource now, or starts the rotation of a signer or an issuer.
// With revoke, their old key is dropped as soon as nothing uses it.
func (c Client) Rotate(ctx context.Context, address string, revoke bool) (string, error) {
	return Rotate.call(ctx, c.socketDir(), ActionRequest{Address: address, Revoke: revoke})
}

// Restart restarts a task, or starts again one that has ended.
func (c Client) Restart(ctx context.Context, task string) (string, error) {
	return Restart.call(ctx, c.socketDir(), ActionRequest{Address: task})
}

// Signal sends a signal to a task.
func (c Client) Signal(ctx context.Context, task, signal string) (string, error) {
	signal, err := jobspec.ParseSignal(signal)
	if err != nil {
		return "", err
	}
	return Signal.call(ctx, c.socketDir(), ActionRequest{Address: task, Signal: signal})
}
