// Package workload is the real [spiffe.Network]. It serves the SPIFFE Workload API over gRPC at
// each task's socket, and fetches the bundles of other trust domains over HTTPS.
package workload

import (
	"errors"
	"net"
	"sync"

	pb "github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	"google.golang.org/grpc"
	"google.golang.org/grpc/reflection"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/kinds/spiffe"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/lineage"
)

const (
	// These are above the limit on streams, so that a client meets the one that is explained to it.
	maxConnections = 2 * spiffe.MaxStreams
	maxCalls       = 8 * spiffe.MaxStreams

	maxRequest = 64 << 10
	maxHeaders = 16 << 10
)

// Network serves all the sockets of an engine. It starts nothing before the first.
type Network struct {
	mu      sync.Mutex
	server  *grpc.Server
	sockets map[*socket]bool
	serving sync.WaitGroup
}

// New returns a network with no socket.
func New() *Network { return &Network{sockets: map[*socket]bool{}} }

func newServer() *grpc.Server {
	server := grpc.NewServer(
		grpc.ForceServerCodecV2(newCodec()), grpc.UnaryInterceptor(guardCall), grpc.StreamInterceptor(guardStream),
		grpc.InTapHandle(countCall), grpc.MaxRecvMsgSize(maxRequest), grpc.MaxHeaderListSize(maxHeaders),
		// Buffers would be most of what an idle stream costs. And with none for writes, a message
		// that gRPC has let go of is in the socket.
		grpc.ReadBufferSize(0), grpc.WriteBufferSize(0),
		grpc.HeaderTableSize(0), // most connections make one call, and would keep its headers for good
		grpc.StaticStreamWindowSize(maxRequest), grpc.StaticConnWindowSize(maxRequest),
		grpc.WaitForHandlers(true),
	)
	pb.RegisterSpiffeWorkloadAPIServer(server, service{})
	reflection.Register(server)
	return server
}

// Listen implements [spiffe.Network].
func (n *Network) Listen(e *spiffe.Endpoint, t *resource.Task) (spiffe.Listener, error) {
	s := &socket{network: n, endpoint: e, conns: map[*conn]bool{}, connections: map[lineage.Mark]int{}}
	if _, err := s.Ensure(t); err != nil {
		return nil, err
	}
	return s, nil
}

func (n *Network) serve(s *socket, file *taskdir.Socket) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.server == nil {
		n.server = newServer()
	}
	n.sockets[s] = true
	server := n.server
	// It ends when the file is closed, and retries an accept that fails for want of descriptors.
	n.serving.Go(func() { _ = server.Serve(listener{file.UnixListener, s}) })
}

// Runs implements [spiffe.Network].
func (*Network) Runs(pid int) bool {
	_, err := lineage.Of(pid)
	return err == nil || pid == 0 // which is a process that this one cannot see
}

// Close ends every stream, whether or not its client reads. It is for when no node runs any more.
func (n *Network) Close() error {
	n.mu.Lock()
	server, sockets := n.server, n.sockets
	n.sockets = nil
	n.mu.Unlock()
	for s := range sockets {
		s.Close()
	}
	if server != nil {
		server.Stop()
	}
	n.serving.Wait()
	return nil
}

// socket is that of one task, with its connections.
type socket struct {
	network  *Network
	endpoint *spiffe.Endpoint
	file     *taskdir.Socket // nil after a failure to make it

	mu    sync.Mutex
	conns map[*conn]bool // nil once closed

	// These go by the task that calls, so that one task cannot use up what another may have.
	connections map[lineage.Mark]int
	calls       []call
}

// Ensure implements [spiffe.Listener].
func (s *socket) Ensure(t *resource.Task) (replaced bool, err error) {
	if s.file != nil && s.file.Serves(t.Dir, t.Owner) {
		return false, nil
	}
	s.closeFile()
	if s.file, err = t.Dir.Listen(jobspec.SPIFFESocket, t.Owner); err != nil {
		return false, err
	}
	s.network.serve(s, s.file)
	return true, nil
}

func (s *socket) closeFile() {
	if s.file != nil {
		_ = s.file.Close() // nothing is written through it
	}
}

// Close implements [spiffe.Listener].
func (s *socket) Close() {
	s.closeFile()
	s.mu.Lock()
	conns := s.conns
	s.conns = nil
	s.mu.Unlock()
	for c := range conns {
		_ = c.Close()
	}
	s.network.mu.Lock()
	defer s.network.mu.Unlock()
	delete(s.network.sockets, s)
}

func (s *socket) add(c *conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conns == nil || s.connections[c.lineage.Task] >= maxConnections {
		return false
	}
	s.conns[c] = true
	s.connections[c.lineage.Task]++
	return true
}

func (s *socket) remove(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conns[c] {
		delete(s.conns, c)
		s.connections[c.lineage.Task]--
		if s.connections[c.lineage.Task] == 0 {
			delete(s.connections, c.lineage.Task)
		}
	}
}

type listener struct {
	*net.UnixListener
	socket *socket
}

// Accept notes who calls at once, while that process is likely to exist. It hangs up if it does not.
func (l listener) Accept() (net.Conn, error) {
	for {
		raw, err := l.AcceptUnix()
		if err != nil {
			return nil, err
		}
		c := &conn{Conn: raw, unix: raw, socket: l.socket}
		if c.identify() == nil && l.socket.add(c) {
			return c, nil
		}
		_ = raw.Close()
	}
}

// conn is a connection, and its own remote address, which is how a call finds it.
type conn struct {
	net.Conn
	unix   *net.UnixConn
	socket *socket

	pid, uid int
	lineage  lineage.Lineage
}

func (c *conn) identify() (err error) {
	if c.pid, c.uid, err = peerOf(c.unix); err != nil || c.pid == 0 {
		return err
	}
	if c.lineage, err = lineage.Of(c.pid); err != nil {
		return err
	}
	// A connection outlives the process that made it, whose PID may by now be another's.
	return checkPeerLives(c.unix)
}

func (c *conn) RemoteAddr() net.Addr { return c }
func (*conn) Network() string        { return "unix" }
func (*conn) String() string         { return "task" }

func (c *conn) Close() error {
	c.socket.remove(c)
	if err := c.Conn.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}
