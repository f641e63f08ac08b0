package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
)

// taskTrees returns the folders that have a folder for each task, as JOB/GROUP.INDEX/TASK.
func taskTrees(dir string) []string { return []string{Task(dir, ""), Logs(dir, "")} }

// Listing is the folders that jobs, their instances and their tasks have, by address.
type Listing map[loop.Address][]string

// List returns the folders of the jobs and launches whose names start with prefix.
func List(dir, prefix string) (Listing, error) {
	found := Listing{}
	var visit func(tree string, at loop.Address, depth int) error
	visit = func(tree string, at loop.Address, depth int) error {
		entries, err := os.ReadDir(filepath.Join(tree, filepath.FromSlash(string(at))))
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		for _, e := range entries {
			address := loop.Address(strings.TrimPrefix(string(at)+"/"+e.Name(), "/"))
			path := filepath.Join(tree, filepath.FromSlash(string(address)))
			// No job, group or task has a name that starts with a dot.
			if !e.IsDir() || !strings.HasPrefix(string(address), prefix) || e.Name()[0] == '.' || path == (taskdir.Dir{Path: Task(dir, address)}).Alloc() && depth == 2 {
				continue
			}
			if depth == 0 && !isOfAJob(path) {
				continue
			}
			if found[address] = append(found[address], path); depth < 2 {
				err = errors.Join(err, visit(tree, address, depth+1))
			} else if path == Task(dir, address) {
				found[address] = append(found[address], taskdir.Dir{Path: path}.Companions()...)
			}
		}
		return err
	}
	for _, tree := range taskTrees(dir) {
		if err := visit(tree, "", 0); err != nil {
			return nil, err
		}
	}
	return found, nil
}

// isOfAJob tells the folder of a job or a launch from any other. A tree may be a file system
// of its own, or a link to a folder that other programs use too.
func isOfAJob(path string) bool {
	job := filepath.Base(path)
	if _, launch := loop.SplitLaunchName(job); launch != "" {
		return true
	}
	entries, _ := os.ReadDir(path) // one that cannot be read is another user's
	return len(entries) > 0 && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		address := loop.Address(job + "/" + e.Name())
		return e.Type().IsRegular() || address.Instance() != address
	})
}

// CheckNoVolume is for an operator who made a volume of the folder in which a task had its
// data, by --host-volume or by a link among the data directory's own volumes.
func (l Listing) CheckNoVolume(address loop.Address, dir string, given map[string]string) error {
	own, err := os.ReadDir(Volume(dir, ""))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	names := slices.Sorted(maps.Keys(given))
	for _, e := range own {
		names = append(names, e.Name())
	}
	for _, name := range names {
		for _, volume := range []string{given[name], Volume(dir, name)} {
			if volume != "" && slices.ContainsFunc(l[address], func(path string) bool { return taskdir.Holds(path, volume) }) {
				return fmt.Errorf("the host volume %s is in it, at %s", name, volume)
			}
		}
	}
	return nil
}

// Unused returns, in order, the largest parts of a listing that are not in use.
func (l Listing) Unused(inUse func(loop.Address) bool) (unused []loop.Address) {
	gone := map[string]bool{}
	for _, address := range slices.Sorted(maps.Keys(l)) {
		name := filepath.FromSlash(string(address))
		if gone[filepath.Dir(name)] {
			gone[name] = true
		} else if gone[name] = !inUse(address); gone[name] {
			unused = append(unused, address)
		}
	}
	return unused
}

// Destroy deletes the folders of an address. It stops at the first that it cannot.
func (l Listing) Destroy(address loop.Address) error {
	// What is kept elsewhere goes first, as these folders say where it is.
	for other := range l {
		if other != address && !strings.HasPrefix(string(other), string(address)+"/") {
			continue
		}
		if err := taskdir.Disk().DropSecrets(taskdir.Dir{Path: l[other][0]}); err != nil {
			return err
		}
	}
	for _, path := range l[address] {
		if err := taskdir.Destroy(path); err != nil {
			return err
		}
	}
	return nil
}

// DiscardLaunches deletes the folders of a job's launches, but for those to keep and those
// that hold a volume.
func DiscardLaunches(dir, job string, volumes map[string]string, keep func(launch string) bool) error {
	found, err := List(dir, job+"@")
	for _, address := range found.Unused(func(a loop.Address) bool {
		name, launch := loop.SplitLaunchName(string(a))
		return name != job || keep(launch)
	}) {
		failure := found.CheckNoVolume(address, dir, volumes)
		if failure == nil {
			failure = found.Destroy(address)
		}
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("kept %s: %w", address, failure))
		}
	}
	return err
}
