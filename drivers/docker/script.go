package docker

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/client"

	"github.com/reconcile/reconcile/plugins/capped"
	"github.com/reconcile/reconcile/plugins/driver"
)

const (
	maxScriptOutput = 4096

	// killMarked kills each process whose environment holds $0. The API has no
	// call that ends an exec, and the pid that it reports is the daemon's host's.
	killMarked = `for p in /proc/[0-9]*; do grep -q "$0" "$p/environ" && kill -9 "${p#/proc/}"; done 2>/dev/null; exit 0`
)

func (d *docker) Script(ctx context.Context, id string, argv []string) (driver.ScriptResult, error) {
	t, err := d.find(ctx, id, nil)
	if err != nil {
		return driver.ScriptResult{}, err
	}
	mark := "RECONCILE_SCRIPT=" + rand.Text()
	result, err := t.exec(ctx, argv, mark)
	if err == nil {
		return result, nil
	}
	if ctx.Err() == nil {
		return result, t.explain(ctx, "run the script", err)
	}

	cleanup, cancel := context.WithTimeout(d.ctx, callTimeout)
	defer cancel()
	if killed, err := t.exec(cleanup, []string{"/bin/sh", "-c", killMarked, mark}); err != nil || killed.Code != 0 {
		d.log.Warn("cannot kill a script that has run out of time; that takes /bin/sh and grep in the image", "id", id, "error", err)
	}
	return result, ctx.Err()
}

func (t *task) exec(ctx context.Context, argv []string, env ...string) (driver.ScriptResult, error) {
	api := t.d.api
	created, err := api.ExecCreate(ctx, t.container, client.ExecCreateOptions{Cmd: argv, Env: env, AttachStdout: true, AttachStderr: true})
	if err != nil {
		return driver.ScriptResult{}, err
	}
	attached, err := api.ExecAttach(ctx, created.ID, client.ExecAttachOptions{})
	if err != nil {
		return driver.ScriptResult{}, err
	}
	defer attached.Close()
	defer context.AfterFunc(ctx, attached.Close)()

	output := capped.Buffer{Limit: maxScriptOutput}
	if _, err := stdcopy.StdCopy(&output, &output, attached.Reader); err != nil {
		return driver.ScriptResult{}, err
	}
	// A script may close its output before it exits.
	for {
		state, err := api.ExecInspect(ctx, created.ID, client.ExecInspectOptions{})
		if err != nil || !state.Running {
			return driver.ScriptResult{Code: state.ExitCode, Output: output.Bytes}, err
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
		}
	}
}
