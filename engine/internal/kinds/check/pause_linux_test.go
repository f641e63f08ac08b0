package check

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/jobspec"
)

// The test runs itself as the engine, which the server pauses in the middle of a probe.
func TestPauseOfTheEngineFailsNoHTTPCheck(t *testing.T) {
	const timeout = time.Second
	if port, err := strconv.Atoi(os.Getenv("PROBE_PORT")); err == nil {
		c := jobspec.Check{Type: jobspec.CheckHTTP, Protocol: "http", Method: http.MethodGet, Path: fmt.Sprint("/?pid=", os.Getpid()), Timeout: timeout}
		o := Target{Check: c, Host: "127.0.0.1", PortNumber: port}.probe(t.Context(), "", nil, "")
		fmt.Printf("failure=%q inconclusive=%t\n", o.Failure, o.Inconclusive)
		return
	}
	for name, answers := range map[string]bool{"the server answers": true, "the server hangs up": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				pid, _ := strconv.Atoi(r.FormValue("pid"))
				if pid <= 0 || syscall.Kill(pid, syscall.SIGSTOP) != nil {
					t.Errorf("cannot pause pid %d", pid)
					return
				}
				for stat := []byte{}; !bytes.Contains(stat, []byte(") T ")) && r.Context().Err() == nil; {
					stat, _ = os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
				}
				// Timed from the signal, the pause could be over before it was seen.
				time.AfterFunc(timeout*3/2, func() { _ = syscall.Kill(pid, syscall.SIGCONT) })
				if !answers {
					panic(http.ErrAbortHandler)
				}
			}))
			defer server.Close()
			engine := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestPauseOfTheEngine")
			engine.Env = append(os.Environ(), fmt.Sprint("PROBE_PORT=", targetOf(server, "").PortNumber))
			output, err := engine.Output()
			must.NoError(t, err)
			must.StrContains(t, string(output), fmt.Sprintf(`failure="" inconclusive=%t`, !answers))
		})
	}
}
