package docker

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/moby/moby/client"

	"github.com/reconcile/reconcile/plugins/driver"
)

const (
	// socketsVariable is where the operator names Podman's other sockets, as NAME=PATH,NAME=PATH.
	socketsVariable = "RECONCILE_PODMAN_SOCKETS"

	usualSocket = "default"

	// socketSuffix ends the name of a link to the socket of a task that is not on the usual one.
	// It holds the path, so the task is found whatever becomes of the name.
	socketSuffix = ".socket"
)

// sockets is the podman driver. It passes each call to the [docker] of the task's socket.
type sockets struct {
	usual *docker

	paths     map[string]string // by name
	malformed error             // of the variable, which fails only the tasks that need it

	mu     sync.Mutex
	others map[string]*docker // by path
}

func openSockets(usual *docker, list string) *sockets {
	s := &sockets{usual: usual, others: map[string]*docker{}}
	s.paths, s.malformed = parseSockets(list)
	for _, path := range s.paths {
		_, _ = s.at(path) // to tidy up after the last driver process; its tasks report an error
	}
	return s
}

func parseSockets(list string) (map[string]string, error) {
	paths := map[string]string{}
	for entry := range strings.SplitSeq(list, ",") {
		name, path, _ := strings.Cut(strings.TrimSpace(entry), "=")
		switch path = strings.TrimPrefix(path, "unix://"); {
		case name == "" && path == "":
		case name == "" || !strings.HasPrefix(path, "/"):
			return nil, fmt.Errorf("%s: %q is not NAME=/PATH", socketsVariable, entry)
		case name == usualSocket:
			return nil, fmt.Errorf("%s: the socket %q is set by CONTAINER_HOST", socketsVariable, name)
		case paths[name] != "":
			return nil, fmt.Errorf("%s: the socket %q is given twice", socketsVariable, name)
		default:
			paths[name] = path
		}
	}
	return paths, nil
}

// at returns the driver for a socket's path, or for "" the usual one.
func (s *sockets) at(path string) (*docker, error) {
	if path == "" {
		return s.usual, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if d := s.others[path]; d != nil {
		return d, nil
	}
	sum := sha256.Sum256([]byte(path))
	dir := filepath.Join(s.usual.dir, fmt.Sprintf("socket-%x", sum[:8]))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	api, err := client.New(client.WithHost("unix://" + path))
	if err != nil {
		return nil, err
	}
	d := s.usual.open(api, driver.Env{StateDir: dir, Logger: s.usual.log})
	d.filesDir, s.others[path] = s.usual.filesDir, d
	return d, nil
}

// chosen returns the path of the socket that a task's config names, or "" for the usual one.
func (s *sockets) chosen(spec driver.Task) (string, error) {
	c, err := s.usual.decode(spec)
	if err != nil || c.socket == "" || c.socket == usualSocket {
		return "", err
	}
	if s.malformed != nil {
		return "", driver.Errorf(driver.ErrFatal, "%w", s.malformed)
	}
	path := s.paths[c.socket]
	if path == "" {
		return "", driver.Errorf(driver.ErrFatal, "socket: the host has none of that name, only %s; add it to %s",
			strings.Join(append([]string{usualSocket}, slices.Sorted(maps.Keys(s.paths))...), ", "), socketsVariable)
	}
	if info, err := os.Stat(path); err == nil { // one that is absent is waited for
		if uid, _ := ownerOf(info); uid > 0 && uid != os.Geteuid() {
			return "", driver.Errorf(driver.ErrFatal, "socket: %s is the Podman of uid %d, to whom the task's folders are closed; run the job in an engine of that user", path, uid)
		}
	}
	return path, nil
}

func (s *sockets) link(id string) string { return filepath.Join(s.usual.dir, id+socketSuffix) }

// of returns the driver that has the task, if any has.
func (s *sockets) of(id string) (*docker, error) {
	path, err := os.Readlink(s.link(id))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return s.at(path)
}

// assign is [sockets.of] for a task that may be new.
func (s *sockets) assign(spec driver.Task) (*docker, error) {
	if d, err := s.of(spec.ID); d != s.usual || d.askedFor(spec.ID) {
		return d, err
	}
	path, err := s.chosen(spec)
	if path != "" {
		if err = os.Symlink(path, s.link(spec.ID)); errors.Is(err, fs.ErrExist) {
			err = nil
		}
	}
	if err != nil {
		return nil, err
	}
	return s.of(spec.ID)
}

func (s *sockets) all() []*docker {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.AppendSeq([]*docker{s.usual}, maps.Values(s.others))
}

func (s *sockets) ResolveUser(ctx context.Context, spec driver.Task) (driver.User, error) {
	d, err := s.assign(spec)
	if err != nil {
		return driver.User{}, err
	}
	return d.ResolveUser(ctx, spec)
}

func (s *sockets) Start(ctx context.Context, spec driver.Task) (driver.Status, error) {
	d, err := s.assign(spec)
	if err != nil {
		return driver.Status{}, err
	}
	// The sockets share the host's ports.
	for _, other := range s.all() {
		if other != d {
			other.sweepIdleNetworks(func(n *groupNetwork) bool { return n.mayHaveAny(spec.Ports) })
		}
	}
	return d.Start(ctx, spec)
}

func (s *sockets) Run(ctx context.Context, spec driver.Task, command driver.Command) (driver.RunResult, error) {
	path, err := s.chosen(spec)
	if err != nil {
		return driver.RunResult{}, err
	}
	d, err := s.at(path)
	if err != nil {
		return driver.RunResult{}, err
	}
	return d.Run(ctx, spec, command)
}

func (s *sockets) Recover(ctx context.Context, id string, handle []byte) (driver.Status, error) {
	d, err := s.of(id)
	if err != nil {
		return driver.Status{}, err
	}
	return d.Recover(ctx, id, handle)
}

func (s *sockets) Wait(ctx context.Context, id string) (driver.Exit, error) {
	d, err := s.of(id)
	if err != nil {
		return driver.Exit{}, err
	}
	return d.Wait(ctx, id)
}

func (s *sockets) Signal(ctx context.Context, id, signal string) error {
	d, err := s.of(id)
	if err != nil {
		return err
	}
	return d.Signal(ctx, id, signal)
}

func (s *sockets) Script(ctx context.Context, id string, argv []string) (driver.ScriptResult, error) {
	d, err := s.of(id)
	if err != nil {
		return driver.ScriptResult{}, err
	}
	return d.Script(ctx, id, argv)
}

func (s *sockets) Exec(ctx context.Context, id string, session driver.Session) (driver.RunResult, error) {
	d, err := s.of(id)
	if err != nil {
		return driver.RunResult{}, err
	}
	return d.Exec(ctx, id, session)
}

func (s *sockets) Stop(ctx context.Context, id, signal string, timeout time.Duration) error {
	d, err := s.of(id)
	if err != nil {
		return err
	}
	return d.Stop(ctx, id, signal, timeout)
}

func (s *sockets) Forget(ctx context.Context, id string) error {
	if slices.ContainsFunc(s.all(), func(d *docker) bool { return d.forgetNetwork(id) }) {
		return nil
	}
	d, err := s.of(id)
	if err == nil {
		err = d.Forget(ctx, id)
	}
	if err == nil && d != s.usual {
		if err = os.Remove(s.link(id)); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
	}
	return err
}

func (s *sockets) Close() (err error) {
	for _, d := range s.all() {
		err = errors.Join(err, d.Close())
	}
	return err
}
