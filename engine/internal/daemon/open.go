package daemon

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/reconcile/reconcile/engine/internal/files/logs"
	"github.com/reconcile/reconcile/engine/internal/files/watch"
	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/kinds/artifact"
	"github.com/reconcile/reconcile/engine/internal/kinds/spiffe/workload"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/host"
)

// open connects the graph to this machine. What it opens, close closes.
func (r *runner) open(ctx context.Context, jobs []*jobspec.Job) (err error) {
	c := r.config
	if r.dir, err = r.openDir(ctx); err != nil {
		return err
	}
	r.onClose(r.dir.Close)
	r.env.Store = r.dir.Store
	public, err := r.listen()
	if err != nil {
		return err
	}

	r.feed = newFeed(r.env.Now, c.OnEvent)
	r.onClose(r.feed.close)
	r.openHistory()
	if c.OnOutput != nil {
		r.follower, err = logs.NewFollower(r.env.Log, r.output)
		if err != nil {
			return err
		}
		r.closeFollower = sync.OnceValue(r.follower.Close)
		r.onClose(r.closeFollower)
	}

	sealer, err := store.NewSealer(r.dir.Key)
	if err != nil {
		return err
	}
	c.Graph.ProcessFiles = task.ProcessFiles{Dir: datadir.Processes(c.DataDir), Sealer: sealer}
	c.Graph.Driver = func(name string) task.Driver { return r.drivers.Driver(name) }
	c.Graph.OnForget, c.Graph.OnLaunch = r.forget, r.adopt
	c.Graph.DiscardLaunches = func(job string, keep func(string) bool) error {
		return datadir.DiscardLaunches(c.DataDir, job, c.Graph.Host.Volumes, keep)
	}
	workloads := workload.New()
	r.onClose(workloads.Close)
	c.Graph.SPIFFE, c.Graph.Artifacts = workloads, artifact.ThisHost{}
	r.graph = graph.New(r.env, c.Graph)
	r.openMonitors()
	r.dir.Store.OnMend(r.tellMended)
	c.Drivers.Changed, c.Drivers.Key = r.graph.Tasks.Changed, []byte(r.dir.Store.Digest("driver key", nil))
	r.drivers = host.New(c.Drivers)
	r.env.Exec = execWith(r.drivers)
	r.onClose(r.drivers.Close)
	r.warmUp(r.drivers, jobs)

	watcher, err := watch.New(r.env.Log, func(address string) { r.graph.Loop.Poke(loop.Address(address)) })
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
func (r *runner) warmUp(drivers *host.Host, jobs []*jobspec.Job) {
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
func driversInUse(jobs []*jobspec.Job) map[string]bool {
	names := map[string]bool{}
	for _, job := range jobs {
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
