package engine

import (
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/internal/files/logs"
	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/files/watch"
	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/kinds/check"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/sources/consul"
	"github.com/reconcile/reconcile/engine/internal/sources/vault"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
	"github.com/reconcile/reconcile/plugins/host"
)

// wallClock leaves out the monotonic reading, which stops while a machine sleeps.
func wallClock() time.Time { return time.Now().Round(0) }

// bootID tells one boot of the machine from the next.
func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without it a reboot counts as a failure
	return strings.TrimSpace(string(id))
}

func portIsFree(port int) bool {
	l, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	return err == nil && l.Close() == nil
}

// newEnv returns the parts of the world that a run and a plan have in common.
func newEnv(c Config) *resource.Env {
	env := &resource.Env{
		Now: wallClock, Random: resource.NewRandom(store.NewKey()), NewKey: pki.NewKey, Log: c.Logger,
		Pacing: resource.Patient{}, PortIsFree: portIsFree,
		Files: taskdir.Disk(), Node: c.Node, IssuerURL: c.Issuer, SecretRefresh: c.SecretRefresh,
		AllowRead: c.AllowRead, DenyRead: []string{c.DataDir},
	}
	if c.KeyFile != "" {
		env.DenyRead = append(env.DenyRead, c.KeyFile)
	}
	return env
}

// open connects the graph to this machine. What it opens, close closes.
func (r *runner) open(jobs graph.Jobs) (err error) {
	c := r.config
	r.env = newEnv(c)
	if r.dir, err = c.openDir(); err != nil {
		return err
	}
	r.onClose(r.dir.Close)
	r.env.Store = r.dir.Store
	public, err := r.listen()
	if err != nil {
		return err
	}

	r.feed = newFeed(c.OnEvent)
	r.onClose(r.feed.close)
	r.openHistory()
	if c.OnOutput != nil {
		r.follower, err = logs.NewFollower(c.Logger, r.output)
		if err != nil {
			return err
		}
		r.onClose(r.follower.Close)
	}

	sealer, err := store.NewSealer(r.dir.Key)
	if err != nil {
		return err
	}
	var drivers *host.Host
	r.graph = graph.New(r.env, graph.Config{
		DataDir: c.DataDir, BootID: bootID(), IssuerKeyTTL: c.IssuerKeyTTL,
		ProcessFiles: task.ProcessFiles{Dir: datadir.Processes(c.DataDir), Sealer: sealer},
		Driver:       func(name string) task.Driver { return drivers.Driver(name) },
		Vault:        vault.FromEnvironment(r.env.Now), Consul: consul.FromEnvironment(c.Logger), Prober: check.Network{},
	})
	r.openMonitors()
	r.dir.Store.OnMend(r.tellMended)
	drivers = host.New(host.Config{
		StateDir: datadir.Drivers(c.DataDir), PluginDir: c.Drivers.PluginDir, Builtins: c.Drivers.Builtins,
		Logger: c.Logger, Changed: r.graph.Tasks.Changed, Key: []byte(r.dir.Store.Digest("driver key", nil)),
	})
	r.env.Exec = execWith(drivers)
	r.onClose(drivers.Close)
	r.warmUp(drivers, jobs)

	watcher, err := watch.New(c.Logger, func(address string) { r.graph.Loop.Poke(loop.Address(address)) })
	if err != nil {
		return err
	}
	r.onClose(watcher.Close)
	r.env.Watch = func(address loop.Address, paths ...string) { watcher.Set(string(address), paths...) }

	if err := r.openShared(); err != nil {
		return err
	}
	if public != nil {
		r.servePublic(public)
	}
	return r.openControl()
}

// warmUp has the drivers start while the first inputs are being made. One that fails
// says so to its tasks.
func (r *runner) warmUp(drivers *host.Host, jobs graph.Jobs) {
	ctx, cancel := context.WithCancel(context.Background())
	var group sync.WaitGroup
	for name := range driversInUse(jobs) {
		group.Go(func() { _, _ = drivers.Driver(name).PID(ctx) })
	}
	r.onClose(func() error {
		cancel()
		group.Wait()
		return nil
	})
}

// driversInUse leaves out a driver that only groups of no instance name.
func driversInUse(jobs graph.Jobs) map[string]bool {
	names := map[string]bool{}
	for _, job := range jobs.List {
		for _, group := range job.Groups {
			for _, t := range group.Tasks {
				if group.Count > 0 {
					names[t.Driver] = true
				}
			}
		}
	}
	return names
}

func (r *runner) onClose(fn func() error) { r.closers = append(r.closers, fn) }

func (r *runner) close() error {
	var errs []error
	for _, fn := range slices.Backward(r.closers) {
		errs = append(errs, fn())
	}
	return errors.Join(errs...)
}
