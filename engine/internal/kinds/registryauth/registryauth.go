// Package registryauth is the registry_auth blocks: a Docker config.json that is
// derived from a token, and exists only while the token does.
package registryauth

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/sources/file"
	"github.com/reconcile/reconcile/jobspec"
)

const (
	// maxSettle is how long the first pass waits for a source to confirm the answer
	// that it had stored.
	maxSettle = time.Second

	// rewriteTime is how long a token may be missing before it counts as gone. A file
	// that is rewritten in place is empty for a moment.
	rewriteTime = 250 * time.Millisecond
)

// derivation is what the stored file was made from, apart from the token.
type derivation struct {
	Block resource.Version `json:"block"`
}

type node struct {
	resource.Output[derivation]
	spec *jobspec.RegistryAuth

	firstPass    time.Time
	confirmed    bool // the source has had its say since this node was made
	hadToken     bool
	missingSince time.Time
}

func (n *node) Reconcile(_ context.Context, p *loop.Pass) loop.Result {
	in, source := n.read(p)
	token, err := n.token(in)
	// Sync puts back the stored file, so it is not called while the token that the
	// file was made from may have gone.
	if until := n.holdUntil(p, in, len(token) > 0); !until.IsZero() {
		return loop.Result{Waiting: []string{source}, WakeAt: until, Renewal: true}
	}
	return n.Sync(p, func() loop.Result {
		result := n.update(in, source, token, err)
		_, last := n.Current()
		n.Amend(func(v *resource.Value) {
			// A lease that its source no longer has on record may have been revoked.
			v.Outdated = last != n.derivation() || (in.Value == nil && n.spec.VaultPath != "" && len(v.Marks) > 0)
		})
		return result
	})
}

func (n *node) holdUntil(p *loop.Pass, in loop.Input[resource.Value], hasToken bool) time.Time {
	now := n.Env.Now()
	if n.firstPass.IsZero() {
		n.firstPass = now
	}
	if !n.confirmed && !resource.Elapsed(now, n.firstPass, maxSettle) && (!in.Passed || !p.Settled()) {
		return n.firstPass.Add(maxSettle)
	}
	n.confirmed = true
	if n.hadToken && !hasToken {
		n.missingSince = now
	}
	n.hadToken = hasToken
	if !hasToken && n.spec.TokenFile != "" && !resource.Elapsed(now, n.missingSince, rewriteTime) {
		return n.missingSince.Add(rewriteTime)
	}
	return time.Time{}
}

// read makes the token's source an input, and names it for people.
func (n *node) read(p *loop.Pass) (loop.Input[resource.Value], string) {
	switch s := n.spec; {
	case s.Identity != "":
		return n.Env.Ask(p, n.Task, tokenNeed(s).Query), "identity " + s.Identity
	case s.TokenFile != "":
		return file.Named(n.Env, p, n.Task, s.TokenFile), "token file " + s.TokenFile
	default:
		return n.Env.Ask(p, n.Task, tokenNeed(s).Query), fmt.Sprintf("field %s of secret %s", s.VaultField, s.VaultPath)
	}
}

func (n *node) update(in loop.Input[resource.Value], source string, token []byte, unusable error) loop.Result {
	current, _ := n.Current()
	result := loop.Result{Err: in.Err, Passive: in.Err != nil}
	u := resource.Update[derivation]{Meta: n.derivation(), Type: event.Updated, Verb: "wrote"}
	switch {
	case in.Value == nil:
		return resource.Blocked(in)
	case in.Value.Revoked:
		n.Amend(func(v *resource.Value) { v.ExpiresAt = in.Value.ExpiresAt })
		return result
	case unusable != nil:
		return loop.Result{Err: fmt.Errorf("%s %w", source, unusable)}
	case in.Value.Unknown:
		u.Why = event.UnknownUntilRead(source).List()
	case len(token) == 0:
		state := "empty"
		if in.Value.Answer.Absent {
			state = "absent"
		}
		if result.Waiting = []string{source + " (" + state + ")"}; current.Version == 0 {
			return result
		}
		u.Answer.Absent, u.Type, u.Verb, u.Why = true, event.Removed, "removed", event.InputMissing.Because(source+" is "+state).List()
		return n.commit(u, result)
	case in.Value.Expired(n.Env.Now()):
		result.Waiting = []string{source + " (expired)"}
		return result
	case current.Version == 0:
	case n.blockChanged():
		u.Why = event.BlockChanged.List()
	default:
		u.Why = in.Value.Causes()
	}
	u.Files.List = []taskdir.File{n.Task.Secret(configPath(n.spec), dockerConfig(n.spec.Registries, n.spec.Username, token))}
	u.ExpiresAt, u.Marks = in.Value.ExpiresAt, in.Value.Marks
	return n.commit(u, result)
}

func (n *node) commit(u resource.Update[derivation], result loop.Result) loop.Result {
	if err := n.Commit(u); err != nil {
		return loop.Result{Err: err}
	}
	return result
}

func (n *node) blockChanged() bool {
	_, last := n.Current()
	return last != n.derivation()
}

func (n *node) derivation() derivation {
	s := n.spec
	return derivation{resource.VersionOf(fmt.Appendf(nil, "%q", slices.Concat(s.Registries, []string{s.Username, s.Identity, s.TokenFile, s.VaultPath, s.VaultField})))}
}
