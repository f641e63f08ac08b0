package admin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/state/datadir"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/engine/internal/task"
)

// GC removes the folders and logs of tasks that no job has any more, and lists them. With
// dryRun it only lists them.
func (a Admin) GC(ctx context.Context, dryRun bool) (_ []api.Garbage, err error) {
	if all, err := a.client().GC(ctx, dryRun); !errors.Is(err, api.ErrNoEngine) {
		return all, err
	}
	if _, err := os.Stat(datadir.StoreFile(a.DataDir)); err != nil {
		return nil, fmt.Errorf("data directory %s has no store to say what is in use: %w", a.DataDir, err)
	}
	dir, err := datadir.Open(a.DataDir, a.KeyFile)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, dir.Close()) }()
	return a.Collect(dir.Store, dryRun)
}

// Collect is GC for whoever has the data directory. No job files may be applied meanwhile.
func (a Admin) Collect(s *store.Store, dryRun bool) ([]api.Garbage, error) {
	// The folders come first: what is launched after that is not among them.
	found, err := datadir.List(a.DataDir, "")
	if err != nil {
		return nil, err
	}
	running, err := task.ProcessFiles{Dir: datadir.Processes(a.DataDir)}.Tasks()
	if err != nil {
		return nil, err
	}
	inUse, err := graph.InUse(s, running)
	if err != nil {
		return nil, err
	}
	all, volumes := []api.Garbage{}, graph.LastHost(s).Volumes
	for _, address := range found.Unused(inUse) {
		g := api.Garbage{Address: string(address), Paths: slices.DeleteFunc(slices.Clone(found[address]), isNoFolder)}
		failure := found.CheckNoVolume(address, a.DataDir, volumes)
		for _, path := range g.Paths {
			bytes, err := taskdir.Measure(path)
			g.Bytes, failure = g.Bytes+bytes, errors.Join(failure, err)
		}
		if failure == nil && !dryRun {
			failure = found.Destroy(address)
		}
		if failure != nil {
			g.Error = failure.Error()
		}
		all = append(all, g)
	}
	return all, nil
}

func isNoFolder(path string) bool {
	info, err := os.Lstat(path)
	return err != nil || !info.IsDir()
}
