package e2e

import (
	"flag"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
)

var streamTasks = flag.Int("stream-tasks", 10, "among how many tasks BenchmarkStreams shares its 1,000 streams")

// openStream makes a connection of its own, and returns once it has had a first SVID.
func openStream(b *testing.B, path string) grpc.ServerStreamingClient[workload.X509SVIDResponse] {
	conn, err := grpc.NewClient("unix://"+path, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must.NoError(b, err)
	b.Cleanup(func() { _ = conn.Close() })
	ctx := metadata.AppendToOutgoingContext(b.Context(), "workload.spiffe.io", "true")
	stream, err := workload.NewSpiffeWorkloadAPIClient(conn).FetchX509SVID(ctx, &workload.X509SVIDRequest{})
	must.NoError(b, err)
	_, err = stream.Recv()
	must.NoError(b, err)
	return stream
}

// BenchmarkStreams times `reconcile rotate` until each of 1,000 streams has had its new certificate.
// A low GOGC shows what the streams hold, with little room for garbage on top.
func BenchmarkStreams(b *testing.B) {
	b.Run("default", func(b *testing.B) { benchmarkStreams(b) })
	b.Run("GOGC=25", func(b *testing.B) { benchmarkStreams(b, "GOGC=25") })
}

func benchmarkStreams(b *testing.B, env ...string) {
	const streams = 1000
	s := newSite(b)
	s.env = env
	s.write("job.hcl", oneGroup("", fmt.Sprintf("count = %d\n", *streamTasks)+sleeper("t", "spiffe {}")))
	engine := s.start("run", "job.hcl")
	engine.expect("started ", *streamTasks)
	resident := func() float64 {
		kib, err := strconv.Atoi(regexp.MustCompile(`RssAnon:\s*(\d+)`).FindStringSubmatch(s.read(fmt.Sprintf("/proc/%d/status", engine.cmd.Process.Pid)))[1])
		must.NoError(b, err)
		return float64(kib)
	}
	idle := resident()
	var open []grpc.ServerStreamingClient[workload.X509SVIDResponse]
	for i := range streams {
		open = append(open, openStream(b, s.taskPath(fmt.Sprintf("j/g.%d/t", i%*streamTasks), "secrets/spiffe.sock")))
	}
	var slowest time.Duration
	for b.Loop() {
		began := time.Now()
		var all sync.WaitGroup
		for _, stream := range open {
			all.Go(func() {
				if _, err := stream.Recv(); err != nil {
					b.Error(err)
				}
			})
		}
		s.do("rotate", "j/g/t/spiffe")
		all.Wait()
		slowest = max(slowest, time.Since(began))
	}
	b.ReportMetric(float64(slowest.Milliseconds()), "slowest-ms")
	b.ReportMetric((resident()-idle)/streams, "KiB/stream")
}

// BenchmarkFirstSVID times `reconcile run` on an empty data directory until a client has an SVID.
func BenchmarkFirstSVID(b *testing.B) {
	for b.Loop() {
		b.StopTimer()
		s := newSite(b)
		s.write("job.hcl", oneGroup("", sleeper("t", "spiffe {}")))
		path := s.taskPath(theTask, "secrets/spiffe.sock")
		b.StartTimer()
		engine := s.start("run", "job.hcl")
		for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			if conn, err := net.Dial("unix", path); err == nil {
				must.NoError(b, conn.Close())
				break
			}
		}
		openStream(b, path)
		b.StopTimer()
		engine.interrupt()
		b.StartTimer()
	}
}
