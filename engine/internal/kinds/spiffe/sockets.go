// Package spiffe is the spiffe block: a task's identity and the bundles that it trusts, as the
// SPIFFE Workload API offers them, and what each of its streams has read. It starts no
// goroutine. Package workload puts it on a socket.
package spiffe

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
)

// Network is how tasks reach their endpoints, and how the engine reaches other trust domains.
type Network interface {
	// Listen serves an endpoint at its task's socket.
	Listen(e *Endpoint, t *resource.Task) (Listener, error)

	// Runs reports whether a process that had a stream still exists.
	Runs(pid int) bool

	// Fetch returns the document at a bundle endpoint. It blocks.
	Fetch(ctx context.Context, from BundleEndpoint) ([]byte, error)
}

// Listener is a task's socket.
type Listener interface {
	// Ensure makes the socket again if it has gone or no longer fits the task, and reports
	// whether it did. Connections stay open.
	Ensure(t *resource.Task) (replaced bool, err error)

	// Close removes the socket, and ends its connections.
	Close()
}

// Sockets has the endpoint of each task. They outlast their nodes, so that a reload ends no stream.
type Sockets struct {
	env     *resource.Env
	network Network
	wake    func(...loop.Address)

	mu        sync.Mutex
	endpoints map[loop.Address]*Endpoint
}

// NewSockets returns a set with no socket.
func NewSockets(env *resource.Env, network Network, wake func(...loop.Address)) *Sockets {
	return &Sockets{env: env, network: network, wake: wake, endpoints: map[loop.Address]*Endpoint{}}
}

func (s *Sockets) endpoint(address loop.Address) *Endpoint {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.endpoints[address] == nil {
		s.endpoints[address] = newEndpoint(s.env, func() { s.wake(address) })
	}
	return s.endpoints[address]
}

func (s *Sockets) close(address loop.Address) {
	s.mu.Lock()
	e := s.endpoints[address]
	delete(s.endpoints, address)
	s.mu.Unlock()
	if e != nil && e.listener != nil {
		e.listener.Close()
	}
}

// Retire returns the node that sees out an input which has left its job. A socket is
// served until the process that was started with it has ended.
func (s *Sockets) Retire(r *resource.Retired) loop.Node {
	if r.Address.Parts().Kind == kind {
		r.Release = func() error {
			s.close(r.Address)
			if r.Writers[r.Dir.Abs(jobspec.SPIFFESocket)] == "" {
				// A killed engine has left it there.
				if err := s.env.Files.Remove(r.Dir, taskdir.Files{List: []taskdir.File{{Path: jobspec.SPIFFESocket}}}); err != nil {
					return err
				}
			}
			return s.env.Store.Delete(recordPrefix + string(r.Address))
		}
	}
	return r
}

// ServeBundles adds the bundle endpoint of each of this host's trust domains to mux.
func (s *Sockets) ServeBundles(mux *http.ServeMux) {
	mux.HandleFunc("GET /spiffe/bundle/{domain}", func(w http.ResponseWriter, request *http.Request) {
		b := s.bundleOf(request.PathValue("domain"))
		if b == nil {
			http.Error(w, "no task of this host has an identity in that trust domain yet", http.StatusNotFound)
			return
		}
		document, err := b.encode()
		if err != nil || len(b.keys) == 0 {
			// A client keeps its bundle on an error, and would drop keys for a short one.
			http.Error(w, "the keys cannot be read", http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-cache")
		_, _ = w.Write(document) // the client has gone
	})
}

// bundleOf returns all that the tasks of a trust domain are signed by, or nil.
func (s *Sockets) bundleOf(domain string) (all *bundle) {
	s.mu.Lock()
	endpoints := slices.Collect(maps.Values(s.endpoints))
	s.mu.Unlock()
	for _, e := range endpoints {
		if o := e.current(); o != nil && o.domain == domain {
			all = all.union(o.bundles[domain])
		}
	}
	return all
}

// refreshHint returns how often another trust domain should fetch a bundle whose keys are
// published for some time before they sign. Federation asks for three fetches in that time,
// and the fourth allows for a rotation that begins late.
func refreshHint(notice time.Duration) time.Duration {
	hint := defaultRefresh / 2
	if notice > 0 {
		hint = min(hint, notice/4)
	}
	return max(hint.Truncate(time.Second), time.Second)
}
