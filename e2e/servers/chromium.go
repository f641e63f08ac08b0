package servers

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

// Browser is one page of a headless Chromium, which can reach only loopback. It is driven
// by the DevTools protocol over a pipe, so it opens no port.
type Browser struct {
	t       testing.TB
	in      *os.File
	session string
	lastID  int
	replies chan devtoolsMessage

	mu       sync.Mutex
	errors   []string
	requests []string
	streamed []string
}

// Params is the arguments of a DevTools method.
type Params = map[string]any

type devtoolsMessage struct {
	ID     int
	Method string
	Params json.RawMessage
	Result json.RawMessage
	Error  *struct{ Message string }
}

// StartChromium starts a browser with an empty page and a profile of its own.
func StartChromium(t testing.TB) *Browser {
	t.Helper()
	program := Require(t, "chromium")
	// Its helper processes may still write there as it ends, which would fail t.TempDir.
	home, err := os.MkdirTemp("", "chromium")
	must.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	cmd := exec.Command(program, "--headless", "--remote-debugging-pipe", "--user-data-dir="+home, "--disable-gpu", "--disable-quic",
		"--disable-dev-shm-usage", "--no-first-run", "--disable-extensions", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--disable-breakpad", "--hide-scrollbars", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox", "--no-zygote") // or it refuses to start
	}
	theirIn, in, err := os.Pipe()
	must.NoError(t, err)
	out, theirOut, err := os.Pipe()
	must.NoError(t, err)
	cmd.Env, cmd.ExtraFiles = []string{"HOME=" + home, "TMPDIR=" + home, "PATH=" + os.Getenv("PATH"), "LANG=C.UTF-8"}, []*os.File{theirIn, theirOut}
	runDaemon(t, cmd, syscall.SIGTERM, func() bool { return true })
	must.NoError(t, errors.Join(theirIn.Close(), theirOut.Close()))

	b := &Browser{t: t, in: in, replies: make(chan devtoolsMessage, 1)}
	go b.read(out)
	t.Cleanup(func() { _ = errors.Join(in.Close(), out.Close()) })
	target := call[struct{ TargetID string }](b, "Target.createTarget", Params{"url": "about:blank"})
	b.session = call[struct{ SessionID string }](b, "Target.attachToTarget", Params{"targetId": target.TargetID, "flatten": true}).SessionID
	for _, domain := range []string{"Runtime", "Log", "Network"} {
		b.Do(domain+".enable", nil)
	}
	b.Do("Emulation.setFocusEmulationEnabled", Params{"enabled": true})
	return b
}

func (b *Browser) read(out *os.File) {
	defer close(b.replies)
	for r := bufio.NewReader(out); ; {
		var m devtoolsMessage
		text, err := r.ReadBytes(0)
		if err != nil || json.Unmarshal(text[:len(text)-1], &m) != nil {
			return
		}
		if m.ID != 0 {
			b.replies <- m
		} else {
			b.note(m)
		}
	}
}

func (b *Browser) note(m devtoolsMessage) {
	var p struct {
		Type, Data string
		Entry      struct{ Level string }
		Request    struct{ URL string }
	}
	_ = json.Unmarshal(m.Params, &p) // other events use these names for other things
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case m.Method == "Runtime.exceptionThrown", m.Method == "Runtime.consoleAPICalled" && p.Type == "error", p.Entry.Level == "error":
		b.errors = append(b.errors, string(m.Params))
	case m.Method == "Network.requestWillBeSent":
		b.requests = append(b.requests, p.Request.URL)
	case m.Method == "Network.eventSourceMessageReceived":
		b.streamed = append(b.streamed, p.Data)
	}
}

// Seen returns the console's errors, the URLs that were asked for, and the data of server-sent events.
func (b *Browser) Seen() (consoleErrors, requests, streamed []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.errors), slices.Clone(b.requests), slices.Clone(b.streamed)
}

func tryCall[Result any](b *Browser, method string, params Params) (result Result, _ error) {
	b.lastID++
	text, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Session string `json:"sessionId,omitempty"`
		Method  string `json:"method"`
		Params  Params `json:"params,omitempty"`
	}{b.lastID, b.session, method, params})
	must.NoError(b.t, err)
	_, err = b.in.Write(append(text, 0))
	must.NoError(b.t, err)
	select {
	case m := <-b.replies:
		if m.Error != nil {
			return result, fmt.Errorf("%s: %s", method, m.Error.Message)
		}
		return result, json.Unmarshal(m.Result, &result)
	case <-time.After(2 * time.Minute):
		b.t.Fatalf("the browser did not answer %s", method)
		return result, nil
	}
}

func call[Result any](b *Browser, method string, params Params) Result {
	b.t.Helper()
	result, err := tryCall[Result](b, method, params)
	must.NoError(b.t, err)
	return result
}

// Do calls a method of the DevTools protocol.
func (b *Browser) Do(method string, params Params) {
	b.t.Helper()
	call[struct{}](b, method, params)
}

// Eval returns the value of a JavaScript expression as text. It waits for a promise. An
// error may mean no more than that the page is still loading.
func (b *Browser) Eval(expression string) (string, error) {
	r, err := tryCall[struct {
		Result           struct{ Value, Description string }
		ExceptionDetails *struct{}
	}](b, "Runtime.evaluate", Params{"expression": "(async () => String(await (" + expression + ")))()", "awaitPromise": true})
	if err == nil && r.ExceptionDetails != nil {
		err = errors.New(r.Result.Description)
	}
	return r.Result.Value, err
}

// Screenshot returns a PNG of what is in view.
func (b *Browser) Screenshot() []byte {
	b.t.Helper()
	return call[struct{ Data []byte }](b, "Page.captureScreenshot", nil).Data
}
