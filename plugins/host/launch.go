package host

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"

	"github.com/reconcile/reconcile/plugins/awake"
	"github.com/reconcile/reconcile/plugins/internal/wire"
)

const (
	// maxOutput is how much of a driver's own output is read. Then its pipes are
	// closed, as they will be anyway when the engine goes.
	maxOutput = 1 << 20

	// maxQuote is how much of it an error quotes.
	maxQuote = 600
)

// child is a driver process that this host launched. It is go-plugin's runner
// for the length of the handshake; go-plugin's own would tie the process's life
// to the client's.
type child struct {
	cmd            *exec.Cmd
	addr           net.Addr
	stdout, stderr *os.File
	readers        sync.WaitGroup

	ctx       context.Context // ends with the handshake
	greeting  string
	handshake error

	mu      sync.Mutex
	tail    []byte
	flooded bool
}

// launch starts a program in a new folder under dir, and waits for it to listen.
func (h *Host) launch(ctx context.Context, p program, dir string) (*child, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer awake.AfterFunc(h.limits.launch, func() { cancel(fmt.Errorf("it printed no handshake within %s", h.limits.launch)) }).Stop()

	c := &child{ctx: ctx}
	addr, err := plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  wire.Handshake,
		Plugins:          plugin.PluginSet{},
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		Logger:           hclog.NewNullLogger(),
		SkipHostEnv:      true,
		UnixSocketConfig: &plugin.UnixSocketConfig{TempDir: dir},
		RunnerFunc: func(_ hclog.Logger, template *exec.Cmd, socketDir string) (runner.Runner, error) {
			// A socket's path holds about 100 bytes, and a data directory's may be
			// longer. So the driver runs in that folder, and binds a relative one.
			env := append(append(driverEnv(), template.Env...), plugin.EnvUnixSocketDir+"=.")
			c.cmd = &exec.Cmd{Path: p.path, Args: p.argv, Env: env, Dir: socketDir, SysProcAttr: ownSession()}
			return c, nil
		},
	}).Start()
	switch {
	case err == nil:
		c.addr = addr
		return c, nil
	case errors.Is(err, syscall.ENOEXEC):
		return nil, fmt.Errorf("%s is not a program for this machine", p.path)
	case c.cmd == nil || c.cmd.Process == nil:
		return nil, err
	}

	c.kill()
	if errors.Is(c.handshake, io.EOF) {
		err = fmt.Errorf("it ended before its handshake (%s)", c.cmd.ProcessState)
	} else if c.handshake != nil {
		err = c.handshake
	}
	return nil, fmt.Errorf("%s did not start as a driver: %w%s", p.path, err, c.output())
}

// Start starts the process and reads its handshake.
func (c *child) Start(context.Context) error {
	var outW, errW *os.File
	var err error
	if c.stdout, outW, err = os.Pipe(); err != nil {
		return err
	}
	if c.stderr, errW, err = os.Pipe(); err == nil {
		c.cmd.Stdout, c.cmd.Stderr = outW, errW
		err = c.cmd.Start()
		_ = errW.Close()
	}
	_ = outW.Close()
	if err != nil {
		c.closePipes()
		return err
	}

	first := make(chan error, 1)
	c.readers.Go(func() { c.drain(c.stderr, c.stderr) })
	c.readers.Go(func() {
		r := bufio.NewReader(c.stdout)
		line, err := r.ReadSlice('\n')
		if len(line) > 0 {
			c.greeting = string(line)
			err = checkGreeting(c.greeting)
		}
		first <- err
		c.drain(r, c.stdout)
	})
	select {
	case c.handshake = <-first:
	case <-c.ctx.Done():
		c.handshake = context.Cause(c.ctx)
	}
	return c.handshake
}

// checkGreeting words the two mistakes that go-plugin's errors do not explain.
func checkGreeting(line string) error {
	if parts := strings.Split(line, "|"); len(parts) >= 4 {
		if version, err := strconv.Atoi(parts[1]); err == nil {
			return checkVersion(version)
		}
	}
	return fmt.Errorf("it printed %.80q in place of a handshake", strings.TrimSpace(line))
}

func checkVersion(version int) error {
	if version == wire.Version {
		return nil
	}
	older := "the driver"
	if version > wire.Version {
		older = "reconcile"
	}
	return fmt.Errorf("the driver speaks protocol %d and reconcile speaks %d: upgrade %s", version, wire.Version, older)
}

func (c *child) drain(r io.Reader, pipe io.Closer) {
	if n, _ := io.CopyN(c, r, maxOutput); n == maxOutput {
		c.mu.Lock()
		c.flooded = true
		c.mu.Unlock()
	}
	_ = pipe.Close()
}

// Write keeps the end of the process's output.
func (c *child) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tail = append(c.tail, p[max(0, len(p)-maxQuote):]...)
	c.tail = c.tail[max(0, len(c.tail)-maxQuote):]
	return len(p), nil
}

// output is a clause for an error, on what the process printed.
func (c *child) output() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	text := strings.TrimSpace(string(c.tail))
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		text = text[max(0, len(text)-80):] // quoted, it grows fourfold
	}
	switch {
	case c.flooded:
		return fmt.Sprintf("; it flooded its output, ending in %q", text[max(0, len(text)-80):])
	case text != "":
		return fmt.Sprintf("; it printed %q", text)
	}
	return ""
}

// socket returns the path of the socket that the process listens on.
func (c *child) socket() string {
	if path := c.addr.String(); filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(c.cmd.Dir, c.addr.String())
}

// kill ends a process that has been given no task.
func (c *child) kill() {
	killGroup(c.cmd.Process)
	_ = c.cmd.Wait() // ProcessState has the outcome
	c.lastWords()
	_ = os.RemoveAll(c.cmd.Dir)
}

// lastWords reads what a dead process left in its pipes, which its own children
// may still hold open.
func (c *child) lastWords() {
	defer time.AfterFunc(200*time.Millisecond, c.closePipes).Stop()
	c.readers.Wait()
}

// detach leaves the process to itself.
func (c *child) detach() {
	c.closePipes()
	c.readers.Wait()
	_ = c.cmd.Process.Release()
}

func (c *child) closePipes() {
	_ = c.stdout.Close()
	_ = c.stderr.Close()
}

// The rest of [runner.Runner] shows go-plugin a process that prints its
// handshake and nothing else, and that it cannot kill.

func (c *child) Stdout() io.ReadCloser           { return io.NopCloser(strings.NewReader(c.greeting)) }
func (c *child) Stderr() io.ReadCloser           { return io.NopCloser(strings.NewReader("")) }
func (c *child) Wait(context.Context) error      { <-c.ctx.Done(); return nil }
func (c *child) Kill(context.Context) error      { return nil }
func (c *child) Diagnose(context.Context) string { return "" }
func (c *child) Name() string                    { return c.cmd.Path }
func (c *child) ID() string                      { return c.cmd.Dir }

func (c *child) PluginToHost(network, addr string) (string, string, error) { return network, addr, nil }
func (c *child) HostToPlugin(network, addr string) (string, string, error) { return network, addr, nil }
