package challenge

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/internal/loop/fault"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

// requestTime bounds a stranger's hold on a connection.
const requestTime = 10 * time.Second

// ports listens on an address for as long as it has an answer to give there. Orders and
// signers share the listener, as only one of them could open it.
type ports[Answer any] struct {
	// serve sets a server up to give the answers that find returns by key.
	serve func(server *http.Server, l net.Listener, find func(key string) (Answer, bool))

	mu   sync.Mutex
	open map[string]*port[Answer] // by address
}

type port[Answer any] struct {
	server  *http.Server
	served  sync.WaitGroup
	answers map[string]offer[Answer]
}

type offer[Answer any] struct {
	answer    Answer
	withdrawn func()
}

// offer gives an answer on an address. It calls withdrawn once it no longer does, and
// with the last answer only when the port is free again.
func (ps *ports[Answer]) offer(address, key string, answer Answer, withdrawn func()) error {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.open[address]
	if p == nil {
		var err error
		if p, err = ps.listen(address); err != nil {
			withdrawn()
			return err
		}
	}
	if old, ok := p.answers[key]; ok {
		old.withdrawn()
	}
	p.answers[key] = offer[Answer]{answer, withdrawn}
	return nil
}

func (ps *ports[Answer]) listen(address string) (*port[Answer], error) {
	l, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %s", address, fault.Cause(err))
	}
	p := &port[Answer]{answers: map[string]offer[Answer]{}, server: &http.Server{
		ReadTimeout: requestTime, WriteTimeout: requestTime, MaxHeaderBytes: 16 << 10, ErrorLog: log.New(io.Discard, "", 0),
	}}
	p.server.SetKeepAlivesEnabled(false)
	p.served.Go(func() {
		ps.serve(p.server, l, func(key string) (Answer, bool) {
			ps.mu.Lock()
			defer ps.mu.Unlock()
			o, ok := p.answers[key]
			return o.answer, ok
		})
	})
	if ps.open == nil {
		ps.open = map[string]*port[Answer]{}
	}
	ps.open[address] = p
	return p, nil
}

func (ps *ports[Answer]) withdraw(address, key string) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.open[address]
	if p == nil {
		return
	}
	if o, ok := p.answers[key]; ok {
		delete(p.answers, key)
		defer o.withdrawn()
	}
	if len(p.answers) == 0 {
		delete(ps.open, address)
		_ = p.server.Close() // which fails only if the port is closed already
		p.served.Wait()
	}
}

// loan keeps tasks from starting while an order has answers on a port that one may own. It
// borrows once for all the order's names, as a second time would wait for a task that is
// waiting for the first.
type loan struct {
	gate *resource.PortGate

	mu       sync.Mutex
	answers  int
	giveBack func()
}

func (l *loan) take(ctx context.Context) (withdrawn func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.answers++; l.answers == 1 {
		l.giveBack = l.gate.Borrow(ctx)
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.answers--; l.answers == 0 {
			l.giveBack()
		}
	}
}
