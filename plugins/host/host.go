// Package host finds, launches and re-attaches to task drivers.
//
// Each driver has a folder under [Config.StateDir]: run/ holds its socket,
// state/ is the driver's own, and logs/ takes its output. A driver is alive
// exactly when its socket takes a connection, so no stored pid is ever trusted.
package host

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/reconcile/reconcile/plugins/driver"
)

var (
	// ErrNotFound says that no driver has the name.
	ErrNotFound = errors.New("no such driver")

	// ErrNotRunning says that a host with [Config.AttachOnly] found no driver process.
	ErrNotRunning = errors.New("the driver is not running")

	errClosed = errors.New("the driver host is closed")
)

// Builtin is a driver that needs no plugin file. It hides a file of its name.
type Builtin struct {
	Info driver.Info

	// Command is the argv that serves it.
	Command []string
}

// Config says where drivers are found, and where they keep their state.
type Config struct {
	// StateDir holds a folder for each driver that has run. [Host.Names] and
	// [Host.Info] do without it.
	StateDir string

	// PluginDir holds executables named reconcile-driver-NAME. It may be empty.
	PluginDir string

	// Key is a secret that outlasts the engine. Each driver is given a key of its
	// own, made from it, to seal its records with.
	Key []byte

	Builtins []Builtin
	Logger   hclog.Logger

	// AttachOnly never launches a driver to serve tasks, and writes nothing.
	AttachOnly bool

	// Changed is called when a task that Start or Recover reported as running has
	// exited, possibly before that call has returned. An empty id says that the
	// connection was lost or the driver replaced, so that each of the driver's
	// tasks should be recovered again. It must not block.
	Changed func(driverName, id string)
}

// Host is the engine's side of all drivers. It is safe for concurrent use.
type Host struct {
	config Config
	limits limits

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu      sync.Mutex
	clients map[string]*Client // by folder
	infos   map[string]*description
}

// New returns a host. It does no I/O.
func New(config Config) *Host {
	if config.Logger == nil {
		config.Logger = hclog.NewNullLogger()
	}
	if config.Changed == nil {
		config.Changed = func(string, string) {}
	}
	h := &Host{
		config: config, limits: defaultLimits,
		clients: make(map[string]*Client),
		infos:   make(map[string]*description),
	}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	return h
}

// Names returns the sorted names of the built-in drivers and the plugin files.
func (h *Host) Names() ([]string, error) {
	var names []string
	for _, b := range h.config.Builtins {
		names = append(names, b.Info.Name)
	}
	if h.config.PluginDir != "" {
		entries, err := os.ReadDir(h.config.PluginDir)
		if err != nil {
			return nil, fmt.Errorf("read the plugin folder: %w", err)
		}
		for _, entry := range entries {
			name, ok := strings.CutPrefix(strings.TrimSuffix(entry.Name(), exeSuffix()), filePrefix)
			if ok && validName.MatchString(name) && !entry.IsDir() {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// Driver returns the client of a driver, which connects at its first call.
func (h *Host) Driver(name string) *Client { return h.client(name, name) }

func (h *Host) client(name, folder string) *Client {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := h.clients[folder]
	if c == nil {
		c = &Client{host: h, name: name, folder: folder, handles: make(map[string][]byte)}
		h.clients[folder] = c
	}
	return c
}

// Close detaches from all drivers. Those with no running task have exited when
// it returns, and the others run on.
func (h *Host) Close() error {
	h.mu.Lock()
	h.cancel()
	clients := slices.Collect(maps.Values(h.clients))
	h.mu.Unlock()

	errs := make([]error, len(clients))
	var closing sync.WaitGroup
	for i, c := range clients {
		closing.Go(func() { errs[i] = c.close() })
	}
	closing.Wait()
	h.workers.Wait()
	return errors.Join(errs...)
}

// spawn runs work in the background, unless the host is closed.
func (h *Host) spawn(work func()) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ctx.Err() != nil {
		return false
	}
	h.workers.Go(work)
	return true
}

func (h *Host) builtin(name string) (Builtin, bool) {
	i := slices.IndexFunc(h.config.Builtins, func(b Builtin) bool { return b.Info.Name == name })
	if i < 0 {
		return Builtin{}, false
	}
	return h.config.Builtins[i], true
}

// keyFor returns the key of the driver that has the folder.
func (h *Host) keyFor(dir folder) []byte {
	if len(h.config.Key) == 0 {
		return nil
	}
	mac := hmac.New(sha256.New, h.config.Key)
	mac.Write([]byte(filepath.Base(string(dir))))
	return mac.Sum(nil)
}
