package control

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
)

// statusTimeout keeps a monitoring script from hanging on an engine whose loop is stuck.
const statusTimeout = 15 * time.Second

// ErrTasksLeft answers a stop whose engine has ended in some other way.
var ErrTasksLeft = errors.New("the engine ended before its tasks did; the next run will find them")

// Client talks to the engine that runs on a data directory. Its methods take any
// ending of an address that is unambiguous.
type Client struct {
	DataDir string
}

func (c Client) socketDir() string { return datadir.Control(c.DataDir) }

// Listens reports whether an engine has the control socket, even one that is frozen.
func (c Client) Listens(ctx context.Context) bool {
	conn, err := dial(ctx, c.socketDir())
	if err == nil {
		_ = conn.Close() // nothing was sent
	}
	return !errors.Is(err, api.ErrNoEngine)
}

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

// Watch calls receive with every resource, and then with those that change, until the
// context ends or the engine goes away.
func (c Client) Watch(ctx context.Context, receive func(api.Update) error) error {
	return cmp.Or(Watch.stream(ctx, c.socketDir(), None{}, receive), errCutOff)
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

// Bundle returns the roots of a signer. With no name it takes the only one, or else "default".
func (c Client) Bundle(ctx context.Context, signer string) (api.Bundle, error) {
	return Bundle.call(ctx, c.socketDir(), signer)
}

// Issue has a signer give a certificate that belongs to no task.
func (c Client) Issue(ctx context.Context, q api.IssueRequest) (api.Issued, error) {
	return Issue.call(ctx, c.socketDir(), q)
}

// Stop stops the tasks and the engine, and returns when the data directory is free.
func (c Client) Stop(ctx context.Context) error {
	met := false // an engine that is starting, or is ending by itself
	for giveUp := time.Now().Add(maxSilence); ; met = true {
		_, err := Stop.call(ctx, c.socketDir(), None{})
		switch {
		case err == nil:
			return datadir.AwaitUnlocked(ctx, c.DataDir)
		case !errors.Is(err, errCutOff) && !errors.Is(err, api.ErrNoEngine):
			return err
		}
		moment, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		locked := datadir.AwaitUnlocked(moment, c.DataDir)
		cancel()
		switch {
		case locked == nil && (met || errors.Is(err, errCutOff)):
			return c.checkNoTaskIsLeft()
		case !errors.Is(locked, context.DeadlineExceeded) || time.Now().After(giveUp):
			return err
		}
	}
}

func (c Client) checkNoTaskIsLeft() error {
	if left, _ := os.ReadDir(datadir.Processes(c.DataDir)); len(left) > 0 { // the first task makes the folder
		return ErrTasksLeft
	}
	return nil
}

// Reload has the engine apply its job files again.
func (c Client) Reload(ctx context.Context, q api.Reload) error {
	method := Reload
	if q.Wait != nil {
		method = ReloadAndWait
	}
	return method.stream(ctx, c.socketDir(), ReloadRequest{Prune: q.Prune}, func(reply ReloadReply) error {
		if reply.Outcome != nil {
			q.Wait(*reply.Outcome)
		} else if q.Applied(reply.Diagnostics, reply.Changes, reply.Refusal == ""); reply.Refusal != "" {
			return errors.New(reply.Refusal)
		}
		return nil
	})
}

// Dispatch launches a job, and calls receive with the launch and, in a wait, with its end.
func (c Client) Dispatch(ctx context.Context, q api.Dispatch, receive func(api.Outcome)) error {
	return Dispatch.stream(ctx, c.socketDir(), q, func(o api.Outcome) error {
		receive(o)
		return nil
	})
}

// GC has the engine delete what is left of removed tasks, and lists it.
func (c Client) GC(ctx context.Context, dryRun bool) ([]api.Garbage, error) {
	return GC.call(ctx, c.socketDir(), GCRequest{DryRun: dryRun})
}

// Do gives the engine a command, and calls receive with what comes of it for each task
// or resource. One that is refused, or that fails, is an outcome and no error.
func (c Client) Do(ctx context.Context, command api.Command, receive func(api.Outcome)) error {
	err := Command.stream(ctx, c.socketDir(), command, func(o api.Outcome) error {
		receive(o)
		return nil
	})
	action, known := Actions[command.Verb]
	if !errors.Is(err, errUnknownMethod) || !known || command.Wait {
		return err
	}
	address, err := action.call(ctx, c.socketDir(), ActionRequest{Address: command.Address, Revoke: command.Revoke, Signal: command.Signal})
	if err == nil {
		receive(api.Outcome{Address: address, Result: api.Accepted})
	}
	return err
}
