package spiffe

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/kinds/certificate"
	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/kinds/tokenkey"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

// recordPrefix is where the store keeps a record for each socket, by address. The leaf is
// stored as that of a certificate block is.
const recordPrefix = "socket/"

// record is what the next engine must know of a socket.
type record struct {
	// Clients keep what they were sent, and come back for more.
	Clients []storedClients `json:"clients,omitempty"`

	// Files has the last good content of each file that a federate block names, by its path.
	Files map[string][]byte `json:"files,omitempty"`
}

// node offers a certificate's leaf on a socket. Its value's marks are what the task's streams
// have read, which is how a rotation waits for them.
type node struct {
	certificate.Leaf
	sockets *Sockets
	env     *resource.Env
	task    *resource.Task
	address loop.Address
	spec    *jobspec.SPIFFE

	// from is what the offer was last made from.
	from      sources
	parsed    map[string]parsed // by file
	published *resource.Value
}

// sources is all that an offer is made from. Each changes its pointer when it changes.
type sources struct {
	leaf    *resource.Value
	ca      *signer.Authority
	keys    *tokenkey.Keys
	foreign map[string]*bundle // by trust domain
}

// Inherit implements [loop.Heir].
func (n *node) Inherit(previous loop.Node) {
	if old, ok := previous.(*node); ok {
		n.Leaf.Inherit(old.Leaf)
	}
}

// Drop implements [loop.Dropper].
func (n *node) Drop(ctx context.Context) {
	n.sockets.close(n.address)
	n.Leaf.Drop(ctx)
}

func (n *node) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	e := n.sockets.endpoint(n.address)
	if err := n.load(e); err != nil {
		return loop.Result{Err: err}
	}
	result := n.Leaf.Reconcile(ctx, p)
	leaf, _ := result.Output.(*resource.Value)
	keys := loop.Read[tokenkey.Keys](p, tokenkey.Address(tokenkey.SVIDAlgorithm))
	foreign := n.readForeign(p, e)
	if leaf == nil {
		return result
	}
	// Before the offer changes, so that a client which left long ago is not said to lack it.
	n.forgetClients(e)
	from := sources{leaf, loop.Read[signer.Authority](p, signer.Address(n.spec.Leaf.Signer)).Value, keys.Value, foreign.bundles}
	if !from.same(n.from) {
		o, err := newOffer(n.spec, from)
		if err != nil {
			return loop.Result{Err: err}
		}
		e.setOffer(o)
		n.from = from
	}
	n.tellProcess(p, e)
	clients := e.census()
	storeErr := n.save(e, record{Clients: clients.stored, Files: foreign.files})
	// A full disk must not keep a task from its identity.
	e.admit(clients.pending)

	// A client drops whatever a message leaves out, so the first must have all that the last engine sent.
	var listenErr error
	if e.listener != nil || (keys.Passed && !foreign.unread) {
		listenErr = n.listen(e)
	}
	if keys.Value == nil {
		add(&result, resource.Blocked(keys))
	}
	add(&result, foreign.result)
	add(&result, loop.Result{Err: errors.Join(listenErr, storeErr)})
	add(&result, n.reportLag(e, clients))
	incomplete := e.listener == nil || listenErr != nil || keys.Value == nil || len(foreign.bundles) < len(n.spec.Federations)
	result.Output = n.publish(leaf, clients, incomplete)
	return result
}

// add has a result say what another does too.
func add(to *loop.Result, r loop.Result) {
	if r.Err != nil {
		to.Passive = r.Passive && (to.Err == nil || to.Passive)
		to.Err = errors.Join(to.Err, r.Err)
	}
	to.Waiting = slices.Concat(to.Waiting, r.Waiting)
	to.WakeBy(r.WakeAt)
	if !r.WakeAt.IsZero() && to.WakeAt.Equal(r.WakeAt) {
		to.Renewal = false
	}
}

func (n *node) label() string { return n.task.Label + "/" + kind }

func (n *node) load(e *Endpoint) error {
	if e.stored != nil {
		return nil
	}
	var r record
	if _, err := n.env.Store.Get(recordPrefix+string(n.address), &r); errors.Is(err, store.ErrDamaged) {
		n.env.Emit(event.Event{Address: n.address, Type: event.Warning, Reason: event.RecordDamaged, Form: "forgetting the clients of {label}: {error}", Label: n.label(), Err: err})
		r = record{}
	} else if err != nil {
		return err
	}
	e.stored = &r
	e.expect(r.Clients)
	return nil
}

func (n *node) save(e *Endpoint, r record) error {
	if slices.EqualFunc(r.Clients, e.stored.Clients, storedClients.equal) && maps.EqualFunc(r.Files, e.stored.Files, bytes.Equal) {
		return nil
	}
	err := n.env.Store.Put(recordPrefix+string(n.address), r)
	if err == nil {
		e.stored = &r
	}
	return err
}

// tellProcess lets the endpoint tell the task's processes from those of others.
func (n *node) tellProcess(p *loop.Pass, e *Endpoint) {
	process := Process{Container: n.task.Container, Confined: n.task.Confined}
	if state := loop.Observe[resource.TaskState](p, n.task.Address).Value; state != nil {
		process.PID = state.PID
	}
	e.setProcess(process)
}

func (n *node) listen(e *Endpoint) (err error) {
	n.env.Watch(n.address, slices.Compact([]string{n.task.Dir.Abs(jobspec.SPIFFESocket), n.hostPath()})...)
	if e.listener == nil {
		e.listener, err = n.sockets.network.Listen(e, n.task)
		return err
	}
	replaced, err := e.listener.Ensure(n.task)
	if replaced && n.published != nil {
		n.env.Emit(event.Event{Address: n.address, Type: event.Repaired, Form: "put back {label}: its socket was missing or replaced", Label: n.label()})
	}
	return err
}

func (n *node) hostPath() string {
	if n.task.Container {
		return n.task.Dir.Abs(jobspec.SPIFFESocket)
	}
	return n.task.Dir.SocketPath(jobspec.SPIFFESocket)
}

// forgetClients stops waiting for the clients that have ended, or have had their time to come back.
func (n *node) forgetClients(e *Endpoint) {
	for _, pid := range e.forget(n.sockets.network.Runs) {
		n.env.Emit(event.Event{
			Address: n.address, Type: event.Warning, Reason: event.TrustLagging, Label: n.label(), PID: pid,
			Form: "no longer waiting for pid {pid} to come back to {label}: it may lack the current keys",
		})
	}
}

// reportLag tells of the streams that do not read, once when that begins and then in the status.
func (n *node) reportLag(e *Endpoint, c census) loop.Result {
	result := loop.Result{WakeAt: c.next}
	var lagging []resource.Stream
	for _, s := range c.streams {
		if s.State == resource.StreamLagging {
			lagging = append(lagging, s)
		}
	}
	if len(lagging) > 0 {
		err := fmt.Errorf("pid %d has stopped reading its %s stream", lagging[0].PID, lagging[0].Call)
		if len(lagging) > 1 {
			err = fmt.Errorf("%w, and %d more streams lag", err, len(lagging)-1)
		}
		result.Err, result.Passive = event.TrustLagging.Wrap(err), true
	}
	if len(lagging) > e.lagging {
		n.env.Emit(event.Event{Address: n.address, Type: event.Warning, Form: "{label}: {error}", Label: n.label(), Err: result.Err})
	}
	e.lagging = len(lagging)
	return result
}

// publish returns the value that the task is given. It has no key: that is on the socket alone.
func (n *node) publish(leaf *resource.Value, c census, incomplete bool) *resource.Value {
	socket := n.hostPath()
	if n.task.Container {
		socket = path.Join(n.task.Instance.SecretsDir, path.Base(jobspec.SPIFFESocket))
	}
	v := *leaf
	v.Env = map[string]string{jobspec.SPIFFEVariable: "unix://" + socket}
	v.Answer = query.Answer{Certificate: &query.Keypair{Cert: leaf.Answer.Certificate.Cert}}
	v.Marks, v.Outdated = c.marks, leaf.Outdated || incomplete
	v.Socket = &resource.Socket{ID: n.spec.ID, Path: socket, Streams: c.streams}
	if !reflect.DeepEqual(n.published, &v) {
		n.published = &v
	}
	return n.published
}
