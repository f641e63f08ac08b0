package artifact

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/docker/go-units"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/kinds/artifact/fetch"
	"github.com/reconcile/reconcile/engine/internal/kinds/artifact/unpack"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/jobspec"
)

// Host is all that artifacts do outside the store. That of a plan does none of it.
type Host interface {
	// Download starts work in the background, or returns [resource.ErrNotAsked].
	Download(ctx context.Context, p *loop.Pass, work func(ctx context.Context, poke func())) error

	Place(context.Context, taskdir.Dir, taskdir.Tree) error
	RemoveAll(path string) error
}

// ThisHost is the [Host] of a run.
type ThisHost struct{}

// Download implements [Host].
func (ThisHost) Download(ctx context.Context, p *loop.Pass, work func(context.Context, func())) error {
	p.Go(ctx, work)
	return nil
}

// Place implements [Host].
func (ThisHost) Place(ctx context.Context, d taskdir.Dir, t taskdir.Tree) error {
	return d.PlaceTree(ctx, t)
}

// RemoveAll implements [Host].
func (ThisHost) RemoveAll(path string) error { return os.RemoveAll(path) }

// copyPrefix is where the store keeps a [cached], by its key.
const copyPrefix = "download/"

// cached is one download in the cache. It names a folder only once that is whole and synced.
type cached struct {
	fetch.Result
	Folder    string    `json:"folder"`
	FetchedAt time.Time `json:"fetched_at"`

	// Run and CheckedAt say when the server was last found to have this content.
	Run       uint64    `json:"run"`
	CheckedAt time.Time `json:"checked_at"`

	// Blocks says when each block first had it, by a digest of how that is written.
	Blocks map[string]time.Time `json:"blocks,omitempty"`

	InVain streak `json:"in_vain,omitzero"`
}

// Cache is the folder of downloads, and their records.
type Cache struct {
	env  *resource.Env
	host Host
	dir  string
	wake func(...loop.Address)

	// mu is held while a record changes, so that a sweep sees each folder as recorded or as filling.
	mu        sync.Mutex
	downloads map[*download]bool
	filling   map[string]*fill // by key
}

// fill is the one attempt that may be under way for a key.
type fill struct {
	folder string
	done   chan struct{}
}

// NewCache returns the cache in a folder, which it makes when there is something to keep.
func NewCache(env *resource.Env, host Host, dir string, wake func(...loop.Address)) *Cache {
	return &Cache{env: env, host: host, dir: dir, wake: wake}
}

func (c *Cache) digest(of ...any) string {
	encoded, _ := json.Marshal(of) // all are plain data
	return c.env.Store.Digest(kind, encoded)
}

// keyOf names a content: by its checksum if there is one, and else by all that the server is sent.
// Launches have a copy of their own of what may change, so that their asking for a newer one restarts no service.
func (c *Cache) keyOf(d jobspec.Download, launch bool) string {
	switch d.MaxSize = 0; {
	case d.Pinned() && d.Git:
		return c.digest(d.Ref)
	case d.Pinned():
		return c.digest(d.Checksum, d.Packing)
	}
	return c.digest(d, launch)
}

func (c *Cache) path(folder string) string { return filepath.Join(c.dir, folder) }

// load returns nil if the store has no readable record.
func (c *Cache) load(key string) (*cached, error) {
	record := new(cached)
	if found, err := c.env.Store.Get(copyPrefix+key, record); errors.Is(err, store.ErrDamaged) {
		return nil, nil
	} else if !found || err != nil {
		return nil, err
	}
	return record, nil
}

// find returns nil if the cache has nothing for a key.
func (c *Cache) find(key string) (*cached, error) {
	record, err := c.load(key)
	if record == nil || !unpack.Exists(c.path(record.Folder)) {
		return nil, err
	}
	return record, nil
}

// change stores what edit makes of a record, which is empty if there is none, unless edit returns false.
func (c *Cache) change(key string, edit func(*cached) bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	record, err := c.load(key)
	if record == nil {
		record = new(cached)
	}
	if err != nil || !edit(record) {
		return err
	}
	return c.env.Store.Put(copyPrefix+key, record)
}

// noteBlock records that a block has had a copy.
func (c *Cache) noteBlock(key string, a *jobspec.Artifact) error {
	id := c.digest(a.Written)
	return c.change(key, func(record *cached) bool {
		if _, noted := record.Blocks[id]; noted || record.Folder == "" {
			return false
		}
		if record.Blocks == nil {
			record.Blocks = map[string]time.Time{}
		}
		record.Blocks[id] = c.env.Now()
		return true
	})
}

// discard has a damaged copy fetched again.
func (c *Cache) discard(key, folder string) error {
	err := c.change(key, func(record *cached) bool {
		same := record.Folder == folder
		*record = cached{Folder: "lost", Blocks: record.Blocks}
		return same
	})
	c.each(key, func(*download) {})
	return err
}

// each calls f for the nodes of a key, and wakes them.
func (c *Cache) each(key string, f func(*download)) {
	var addresses []loop.Address
	c.mu.Lock()
	for d := range c.downloads {
		if d.key == key {
			f(d)
			addresses = append(addresses, d.address)
		}
	}
	c.mu.Unlock()
	c.wake(addresses...)
}

// track says whether a node is in the graph.
func (c *Cache) track(d *download, present bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.downloads == nil {
		c.downloads, c.filling = map[*download]bool{}, map[string]*fill{}
	}
	if c.downloads[d] = true; !present {
		delete(c.downloads, d)
	}
}

// beginFill waits until no other source of the same content is being tried, and names a new folder.
func (c *Cache) beginFill(ctx context.Context, key string) (folder string, end func(), err error) {
	own := &fill{folder: rand.Text(), done: make(chan struct{})}
	for {
		c.mu.Lock()
		other := c.filling[key]
		if other == nil {
			c.filling[key] = own
		}
		c.mu.Unlock()
		if other == nil {
			break
		}
		select {
		case <-other.done:
		case <-ctx.Done():
			return "", nil, ctx.Err()
		}
	}
	return own.folder, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.filling, key)
		close(own.done)
	}, nil
}

func size(bytes int64) string { return units.BytesSize(float64(bytes)) }
