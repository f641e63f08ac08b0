package artifact

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/jobspec"
)

const (
	sweepAddress loop.Address = "sweep-downloads"

	// keptPerBlock is how many downloads a block keeps whether or not a task has them, as
	// between two launches of its job. Its source may differ from one launch to the next.
	keptPerBlock = 3
)

// sweeper removes what no task and no job needs from the cache. It has no kind, which keeps it out of a status.
type sweeper struct {
	cache  *Cache
	blocks map[string]bool // those of the jobs
}

// Sweeper returns the node that bounds the cache, or nothing if there is no cache and no job will make one.
func (c *Cache) Sweeper(jobs []*jobspec.Job) []loop.Spec {
	blocks := map[string]bool{}
	for _, job := range jobs {
		for _, group := range job.Groups {
			for _, t := range group.Tasks {
				for _, a := range jobspec.Blocks[jobspec.Artifact](t) {
					blocks[c.digest(a.Written)] = true
				}
			}
		}
	}
	if len(blocks) == 0 {
		if _, err := os.Lstat(c.dir); err != nil {
			return nil
		}
	}
	return []loop.Spec{{Address: sweepAddress, Node: &sweeper{c, blocks}}}
}

func (s *sweeper) Reconcile(_ context.Context, p *loop.Pass) (result loop.Result) {
	p.Blocking(func() {
		var unused []string
		unused, result.Err = s.dropRecords()
		for _, folder := range unused {
			result.Err = errors.Join(result.Err, s.cache.host.RemoveAll(s.cache.path(folder)))
		}
	})
	return result
}

// dropRecords deletes the records that nothing needs, and returns the folders that have none.
func (s *sweeper) dropRecords() (unused []string, err error) {
	c := s.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	keys, err := c.env.Store.Keys(copyPrefix)
	if err != nil {
		return nil, err
	}
	records := map[string]*cached{}
	for _, key := range keys {
		key = strings.TrimPrefix(key, copyPrefix)
		record, err := c.load(key)
		if err != nil {
			return nil, err
		}
		records[key] = cmp.Or(record, new(cached))
	}
	needed, err := s.needed(records)
	if err != nil {
		return nil, err
	}
	var writes []store.Write
	kept := map[string]bool{}
	for key, record := range records {
		if kept[record.Folder] = needed[key]; !needed[key] {
			writes = append(writes, store.Write{Key: copyPrefix + key})
		}
	}
	for _, fill := range c.filling {
		kept[fill.folder] = true
	}
	if len(writes) > 0 {
		if err := c.env.Store.Apply(writes...); err != nil {
			return nil, err
		}
	}
	folders, err := os.ReadDir(c.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, folder := range folders {
		if !kept[folder.Name()] {
			unused = append(unused, folder.Name())
		}
	}
	return unused, err
}

// needed returns the keys that a node, a block or a task has a use for.
func (s *sweeper) needed(records map[string]*cached) (map[string]bool, error) {
	needed := map[string]bool{}
	for d := range s.cache.downloads {
		needed[d.key] = true
	}
	type use struct {
		key string
		at  time.Time
	}
	uses := map[string][]use{}
	for key, record := range records {
		if record.Folder == "" && record.hasStreak(s.cache.env.Now()) {
			needed[key] = true // after a restart, its node may be yet to come
		}
		for block, at := range record.Blocks {
			if s.blocks[block] {
				uses[block] = append(uses[block], use{key, at})
			}
		}
	}
	for _, all := range uses {
		slices.SortFunc(all, func(a, b use) int { return b.at.Compare(a.at) })
		for _, u := range all[:min(len(all), keptPerBlock)] {
			needed[u.key] = true
		}
	}
	for key := range records {
		if !needed[key] {
			return needed, s.addPlaced(needed)
		}
	}
	return needed, nil
}

// addPlaced adds what the tasks' files were copied from, also for the jobs that this engine was not given.
func (s *sweeper) addPlaced(needed map[string]bool) error {
	outputs, err := s.cache.env.Store.Addresses(resource.OutputPrefix)
	for _, address := range outputs {
		if address.Parts().Kind != kind {
			continue
		}
		var record struct {
			Meta placement `json:"meta"`
		}
		if _, err := s.cache.env.Store.Get(resource.OutputPrefix+string(address), &record); err != nil && !errors.Is(err, store.ErrDamaged) {
			return err
		}
		for _, key := range record.Meta.Keys {
			needed[key] = true
		}
	}
	return err
}

// Retire has a task's artifacts removed with their record. For another kind it returns node as it is.
func (c *Cache) Retire(r *resource.Retired, node loop.Node) loop.Node {
	if r.Address.Parts().Kind != kind {
		return node
	}
	return retired{r, c}
}

type retired struct {
	*resource.Retired
	cache *Cache
}

func (r retired) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	r.Release = func() (err error) {
		yields := func(rel string) bool { return r.Writers[r.Dir.Abs(rel)] != "" }
		p.Blocking(func() { err = r.cache.host.Place(ctx, r.Dir, taskdir.Tree{Yields: yields}) })
		return err
	}
	result := r.Retired.Reconcile(ctx, p)
	if result.Gone {
		r.cache.wake(sweepAddress)
	}
	return result
}
