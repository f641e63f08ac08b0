// Package confirm is the confirm blocks: a node for each, which looks at what a port presents
// and says whether that is the task's certificate. Acting on that is left to the task.
package confirm

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

const (
	// A port that has yet to present the certificate is asked at pauses that double between these.
	firstPause, longestPause = 50 * time.Millisecond, 2 * time.Second

	// One that has is asked again once in each timeout, within these.
	soonestRecheck, latestRecheck = time.Second, time.Minute

	// An action is repeated after the timeout and a back-off that doubles between these.
	firstBackoff, longestBackoff = time.Second, 5 * time.Minute

	// doubts is how many answers in a row it takes to overturn what was known.
	doubts = 2
)

// New returns the node of one confirm block of a certificate. It has no kind, as what it
// finds shows on the certificate.
func New(env *resource.Env, dialer Dialer, t *resource.Task, in resource.Input, index int) loop.Spec {
	spec := in.Confirms[index]
	n := &node{env: env, dialer: dialer, task: t, of: in.Address, spec: spec, born: env.Now()}
	n.repeats, n.silent = spec.Restart || (in.Change.Mode != jobspec.Noop && in.Change.Mode != jobspec.ModeRestart), in.Change.Mode == jobspec.Noop
	return loop.Spec{Address: in.ConfirmAddress(index), Node: n}
}

type node struct {
	env    *resource.Env
	dialer Dialer
	task   *resource.Task
	of     loop.Address // the certificate
	spec   jobspec.Confirm

	silent  bool // the task is told of no change, and is to find it out
	repeats bool // there is something to do when it does not

	born time.Time
	watch
}

// watch is what the port has shown so far.
type watch struct {
	version  resource.Version
	delivery resource.Delivery

	askedAt time.Time
	pause   time.Duration
	final   bool // it is not asked again

	presented bool
	misses    int       // in a row
	problem   error     // of the last miss
	muteSince time.Time // from when it has presented nothing at all

	repeated int
	told     bool // its failure has been announced
	output   *resource.Confirmation
}

// Inherit implements [loop.Heir]. The port is asked afresh, as the block may have been edited.
func (n *node) Inherit(previous loop.Node) {
	if old, ok := previous.(*node); ok {
		n.born, n.watch = old.born, old.watch
		n.askedAt = time.Time{}
	}
}

func (n *node) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	value, state := loop.Observe[resource.Value](p, n.of).Value, loop.Observe[resource.TaskState](p, n.task.Address).Value
	if value == nil || state == nil || state.ProcessID == "" || state.Stopping || state.Down {
		n.askedAt, n.presented, n.output = time.Time{}, false, nil
		return loop.Result{Withdraw: true}
	}
	want, err := leafOf(value)
	if err != nil {
		return loop.Result{Err: err}
	}
	n.follow(value.Version, state.Delivered[n.of])
	if n.askedAt.IsZero() || (!n.final && resource.Elapsed(n.env.Now(), n.askedAt, n.pause)) {
		var got *x509.Certificate
		p.Blocking(func() { got, err = n.dialer.Leaf(ctx, targetOf(n.spec, want)) })
		if ctx.Err() != nil {
			return loop.Result{}
		}
		n.note(want, got, err)
	}
	return n.judge(value, want)
}

// follow starts over when there is a new version, or the process has been acted on.
func (n *node) follow(version resource.Version, d resource.Delivery) {
	switch {
	case version != n.version:
		n.presented, n.repeated = false, 0
	case d.At.Equal(n.delivery.At):
		n.delivery = d
		return
	case !n.delivery.At.IsZero() && n.delivery.Version == d.Version && !n.presented:
		n.repeated++
	}
	n.version, n.delivery, n.askedAt, n.pause, n.misses, n.muteSince = version, d, time.Time{}, 0, 0, time.Time{}
}

// note takes in one answer.
func (n *node) note(want, got *x509.Certificate, err error) {
	n.askedAt, n.final = n.env.Now(), errors.Is(err, resource.ErrNotAsked)
	switch {
	case n.final || (err == nil && got.Equal(want)):
		n.presented, n.misses, n.repeated, n.muteSince = true, 0, 0, time.Time{}
		n.pause = min(max(n.spec.Timeout, soonestRecheck), latestRecheck)
		return
	case err != nil:
		if n.problem = fmt.Errorf("%s presents no certificate: %s", n.spec.Address, fault.Cause(err)); n.muteSince.IsZero() {
			n.muteSince = n.askedAt
		}
	default:
		n.muteSince = time.Time{}
		n.problem = fmt.Errorf("%s presents serial %s, which expires at %s, and not serial %s",
			n.spec.Address, serial(got), got.NotAfter.UTC().Format(time.RFC3339), serial(want))
	}
	n.pause = doubled(firstPause, n.misses, longestPause)
	n.misses++
	n.presented = n.presented && n.misses < doubts
}

// judge says how things stand, and when to look again.
func (n *node) judge(value *resource.Value, want *x509.Certificate) (result loop.Result) {
	c := resource.Confirmation{Of: n.of, Version: value.Version, Presented: n.presented, Restart: n.spec.Restart}
	if !n.final {
		result.WakeAt = n.askedAt.Add(n.pause)
	}
	if !n.presented {
		result.Err, result.Passive = event.Unconfirmed.Wrap(n.problem), true
		if c.Owed = !n.silent && n.delivery.Version != value.Version; !c.Owed && n.misses >= doubts {
			result.WakeBy(n.countDown(&c, value.IssuedAt))
		}
	}
	e := event.Event{Address: n.of, Label: n.task.Label + "/" + n.task.Shorten(n.of)}
	switch {
	case c.Overdue && !n.told:
		e.Type, e.Form, e.Err, n.told = event.Failed, "{label} is not confirmed: {error}", result.Err, true
		n.env.Emit(e)
	case c.Presented && n.told:
		e.Type, e.Form, e.Detail, n.told = event.Recovered, "{label} is confirmed: {detail}", n.spec.Address+" presents serial "+serial(want), false
		n.env.Emit(e)
	}
	if n.output == nil || *n.output != c {
		n.output = &c
	}
	result.Output = n.output
	return result
}

// countDown fills in whether the time is up, and returns when that next changes.
func (n *node) countDown(c *resource.Confirmation, issued time.Time) time.Time {
	// A port that is briefly closed gets the whole timeout. One that has gone back to
	// another certificate has had it.
	since, now := n.delivery.At, n.env.Now()
	for _, t := range []time.Time{issued, n.muteSince} {
		if t.After(since) {
			since = t
		}
	}
	if c.Overdue = resource.Elapsed(now, since, n.spec.Timeout); !c.Overdue {
		return since.Add(n.spec.Timeout)
	}
	wait := n.spec.Timeout + doubled(firstBackoff, n.repeated, longestBackoff)
	switch {
	case !n.repeats:
	case n.delivery.At.Before(n.born) && n.repeated == 0, resource.Elapsed(now, since, wait):
		c.Repeat = n.delivery.At
	default:
		return since.Add(wait)
	}
	return time.Time{}
}

func doubled(first time.Duration, times int, most time.Duration) time.Duration {
	return min(first<<min(times, 16), most)
}

func leafOf(v *resource.Value) (*x509.Certificate, error) {
	if pair := v.Answer.Certificate; pair != nil {
		if block, _ := pem.Decode([]byte(pair.Cert)); block != nil {
			return x509.ParseCertificate(block.Bytes)
		}
	}
	return nil, errors.New("it has no certificate to confirm")
}

// serial is as openssl x509 -serial prints it.
func serial(c *x509.Certificate) string { return fmt.Sprintf("%X", c.SerialNumber.Bytes()) }

func targetOf(spec jobspec.Confirm, want *x509.Certificate) Target {
	t := Target{Address: spec.Address, ServerName: spec.ServerName, StartTLS: spec.StartTLS, Key: want.PublicKeyAlgorithm}
	if t.ServerName == "" && len(want.DNSNames) > 0 {
		// No client asks for a wildcard, so a name that it covers stands in.
		t.ServerName = strings.Replace(want.DNSNames[0], "*", "reconcile-confirm", 1)
	}
	return t
}
