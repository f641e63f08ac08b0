package workload

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"
	pb "github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	"github.com/spiffe/go-spiffe/v2/workloadapi"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/kinds/signer"
	"github.com/reconcile/reconcile/engine/internal/kinds/spiffe"
	"github.com/reconcile/reconcile/engine/internal/kinds/tokenkey"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/resourcetest"
	"github.com/reconcile/reconcile/engine/internal/state/shared"
	"github.com/reconcile/reconcile/jobspec"
)

// The test binary is also a process that connects and ends.
func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == "dial" {
		if _, err := net.Dial("unix", os.Args[2]); err != nil {
			syscall.Exit(1)
		}
		syscall.Exit(0) // os.Exit lingers for a second under the race detector
	}
	goleak.VerifyTestMain(m)
}

const address = "j/g.0/t/spiffe"

// rig is one spiffe block with its signer and issuer, on a real socket. The test can put its clock forward.
type rig struct {
	t       *testing.T
	env     *resource.Env
	loop    *loop.Loop
	job     *jobspec.Job
	task    *resource.Task
	sockets *spiffe.Sockets
	network *Network
	stop    func()

	mu    sync.Mutex
	ahead time.Duration
	held  time.Time // what the real time is taken to be, unless zero
}

// newRig starts a block whose files are looked for in dir.
func newRig(t *testing.T, dir, block string) *rig { return newRigAt(t, 0, dir, block) }

// rotationTime is longer than any grace time.
const rotationTime = 11 * time.Minute

// newRigAt is newRig with a clock that is ahead. One that starts behind has caught up after a
// rotation, for a verifier that goes by the real time.
func newRigAt(t *testing.T, ahead time.Duration, dir, block string) *rig {
	set, diags := jobspec.Load([]string{"-"}, jobspec.Options{Stdin: strings.NewReader("job \"j\" {\ntask \"t\" {\ndriver = \"d\"\nspiffe {\n" + block + "\n}\n}\n}")})
	must.False(t, diags.HasErrors(), must.Sprint(diags))
	w, job := resourcetest.New(t), set.Jobs[0]
	r := &rig{t: t, env: w.Env, job: job, task: w.Task, ahead: ahead}
	// A short path, as the link that a long one needs would be outside it.
	data, err := os.MkdirTemp("", "")
	must.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(data) })
	r.task.Dir, r.task.Owner, r.task.Spec, r.task.Job.Dir = taskdir.Dir{Path: filepath.Join(data, "t")}, taskdir.Engine, job.Groups[0].Tasks[0], dir
	r.env.Now, r.env.Files, r.env.Publish = r.now, taskdir.Disk(), func(event.Event) {}
	r.start()
	return r
}

func (r *rig) restart() {
	r.stop()
	r.start()
}

// start is that of an engine, on whatever the store has.
func (r *rig) start() {
	var err error
	job := r.job
	r.loop = loop.New(r.now, func(_, _ loop.View) {})
	r.env.Shared, err = shared.OpenEmbedded(r.env.Store, r.loop.Poke)
	must.NoError(r.t, err)
	network := New()
	r.network = network
	r.sockets = spiffe.NewSockets(r.env, network, r.loop.Poke)
	node := spiffe.Kind(r.sockets).Declare(r.task.Spec)[0].NewNode(r.env, r.task, address)
	r.loop.Apply(append(tokenkey.Nodes(r.env, []*jobspec.Job{job}, 24*time.Hour), signer.New(r.env, job.Signers[0]), loop.Spec{Address: address, Kind: "spiffe", Node: node}))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { r.loop.Run(ctx) })
	r.stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		must.NoError(r.t, network.Close())
	})
	r.t.Cleanup(r.stop)
	r.until("it listens", func() bool {
		_, err := os.Stat(r.path())
		return err == nil && r.value() != nil
	})
}

func (r *rig) now() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return cmp.Or(r.held, time.Now().Round(0)).Add(r.ahead)
}

// holdClock leaves it to skip alone to move the clock, so that a stall makes no stream lag.
func (r *rig) holdClock() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.held = time.Now().Round(0)
}

// skip puts the clock forward, and has every node look at it.
func (r *rig) skip(d time.Duration) {
	r.mu.Lock()
	r.ahead += d
	r.mu.Unlock()
	r.poke()
}

func (r *rig) poke() {
	for _, v := range r.loop.Views() {
		r.loop.Poke(v.Address)
	}
}

func (r *rig) until(what string, holds func() bool) {
	r.t.Helper()
	must.Wait(r.t, wait.InitialSuccess(wait.BoolFunc(holds), wait.Timeout(time.Minute), wait.Gap(2*time.Millisecond)), must.Sprint(what))
}

func (r *rig) view(a loop.Address) loop.View {
	views := r.loop.Views()
	if i := slices.IndexFunc(views, func(v loop.View) bool { return strings.HasPrefix(string(v.Address), string(a)) }); i >= 0 {
		return views[i]
	}
	return loop.View{}
}

func (r *rig) value() *resource.Value {
	v, _ := r.view(address).Output.(*resource.Value)
	return v
}

func (r *rig) untilStreams(state resource.StreamState, n int) {
	r.t.Helper()
	r.until("streams are "+string(state), func() bool { return r.value().Socket.Count()[state] == n })
}

// untilNoStream first waits for a pass, as a stream has its first message before the value shows it.
func (r *rig) untilNoStream() {
	r.t.Helper()
	<-r.loop.Do(r.t.Context(), address, loop.Call{Before: func(loop.Node) error { return nil }})
	r.until("the streams have ended", func() bool { return len(r.value().Socket.Streams) == 0 })
}

func (r *rig) untilError(text string) {
	r.t.Helper()
	r.until(text, func() bool {
		err := r.view(address).Err
		return err != nil && strings.Contains(err.Error(), text)
	})
}

func (r *rig) rotate(a loop.Address) {
	r.t.Helper()
	<-r.loop.Do(r.t.Context(), r.view(a).Address, loop.Call{Before: func(n loop.Node) error { return n.(resource.Rotator).Rotate(false) }})
}

func (r *rig) path() string { return r.task.Dir.Abs(jobspec.SPIFFESocket) }

// judge returns go-spiffe's client.
func (r *rig) judge() *workloadapi.Client {
	client, err := workloadapi.New(r.t.Context(), workloadapi.WithAddr("unix://"+r.path()))
	must.NoError(r.t, err)
	r.t.Cleanup(func() { _ = client.Close() })
	return client
}

func (r *rig) dial(options ...grpc.DialOption) *grpc.ClientConn {
	conn, err := grpc.NewClient("unix://"+r.path(), append(options, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	must.NoError(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// raw returns a bare client, and a context with the security header.
func (r *rig) raw(options ...grpc.DialOption) (pb.SpiffeWorkloadAPIClient, context.Context) {
	return pb.NewSpiffeWorkloadAPIClient(r.dial(options...)), metadata.AppendToOutgoingContext(r.t.Context(), securityHeader, "true")
}

// published returns the answer of the bundle endpoint.
func (r *rig) published(domain string) *httptest.ResponseRecorder {
	mux, answer := http.NewServeMux(), httptest.NewRecorder()
	r.sockets.ServeBundles(mux)
	mux.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/spiffe/bundle/"+domain, nil))
	return answer
}

// first returns the first message of a stream, or why there is none.
func first[T any](stream grpc.ServerStreamingClient[T], err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	return stream.Recv()
}

func errOf[T any](_ T, err error) error { return err }
