package artifact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/kinds/artifact/unpack"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/sources/file"
	"github.com/reconcile/reconcile/jobspec"
)

const (
	maxWitnesses = 8
	maxOriginal  = 16 << 20 // as for any source of a template
)

// placement is what a task's files were copied from.
type placement struct {
	// Terms is a digest of all that the job says of them. It is empty while they are being replaced.
	Terms string `json:"terms,omitempty"`
	Run   uint64 `json:"run,omitempty"`

	// These have an item for each block.
	Keys    []string `json:"keys,omitempty"`
	Digests []string `json:"digests,omitempty"`

	// Witnesses are some of the block's files. The task may change and delete what it likes,
	// but if all of these are gone, then the artifact is.
	Witnesses [][]string `json:"witnesses,omitempty"`

	// Yielded has the paths that were left to other resources.
	Yielded map[string]loop.Address `json:"yielded,omitempty"`
}

// node puts all of a task's artifacts in its directory.
type node struct {
	resource.Output[placement]
	cache *Cache

	// blocks is written, with the values of secrets filled in.
	written, blocks []*jobspec.Artifact
	secrets         map[string]string

	// These follow from blocks.
	demands []loop.Demand
	keys    []string
	noted   []*available            // the copies that the cache knows each block to have
	writers map[string]loop.Address // of the paths that a block may have too
	sources []string                // of templates, likewise

	launched time.Time // when it first wanted its downloads, if its task is a launch

	checked, lost bool // whether the files have been looked for, and were gone
	announced     bool // that it is about to copy
	rotated       bool // just before this pass, so the downloads' errors are of earlier attempts

	// held is what waits for the task's turn, and heldFor what that was made from.
	held    *resource.Upcoming
	heldFor string
}

// Rotate implements [resource.Rotator]. It asks the servers whether they have something new.
func (n *node) Rotate(revoke bool) (err error) {
	n.rotated = !revoke
	for _, a := range n.blocks {
		n.cache.each(n.cache.keyOf(a.Download, n.isLaunch()), func(d *download) { err = d.Rotate(revoke) })
	}
	return err
}

func (n *node) isLaunch() bool { return n.Task.Instance.Launch != nil }

func (n *node) Reconcile(ctx context.Context, p *loop.Pass) loop.Result {
	result := n.Sync(p, func() loop.Result {
		n.Amend(func(v *resource.Value) { v.Upcoming = nil })
		return n.update(ctx, p)
	})
	for _, a := range n.blocks {
		result.Err = hide(a.Download, result.Err)
	}
	if n.rotated = false; n.lost {
		result.Output, result.Withdraw = nil, true
	}
	return result
}

func (n *node) prepare() error {
	if n.demands != nil {
		return nil
	}
	for _, a := range n.blocks {
		if a.Download.URL == "" && a.UsesSecrets {
			return fmt.Errorf("the artifact at line %d makes no valid request with the values of its secrets; pass a password in a URL through urlencode()", a.Range.Start.Line)
		} else if a.Download.URL == "" {
			return fmt.Errorf("the source of the artifact at line %d, or one of its options, uses a variable that has no value", a.Range.Start.Line)
		}
	}
	if n.isLaunch() && n.launched.IsZero() {
		n.launched = n.Env.Now().Round(0) // by the wall clock, as it is held against stored times
	}
	t := n.Task
	n.keys, n.sources, n.noted = nil, nil, make([]*available, len(n.blocks))
	for _, a := range n.blocks {
		n.demands, n.keys = append(n.demands, n.cache.demand(a.Download, n.launched)), append(n.keys, n.cache.keyOf(a.Download, n.isLaunch()))
	}
	n.writers = map[string]loop.Address{}
	instance := path.Dir(t.Dir.Path)
	for abs, writer := range t.Writers {
		if !strings.HasPrefix(abs, instance) {
			continue
		}
		if rel, inside := t.Dir.Rel(abs); inside && t.InTree(rel) {
			n.writers[rel] = writer
		}
	}
	for _, template := range t.Spec.Templates {
		if rel, possible := file.InTree(t, template.Source, template.Destination); possible && template.Source != "" {
			n.sources = append(n.sources, rel)
		}
	}
	return nil
}

// wanted returns the placement that the job calls for, but for what the downloads decide.
func (n *node) wanted(p *loop.Pass, last placement) placement {
	next := placement{Run: n.Env.Run, Keys: n.keys, Yielded: maps.Clone(n.writers)}
	for rel, writer := range last.Yielded {
		// A resource that has left the job has yet to remove its file.
		if next.Yielded[rel] == "" && loop.Observe[resource.Value](p, writer).Defined && !slices.Contains(slices.Collect(maps.Values(n.Task.Writers)), writer) {
			next.Yielded[rel] = writer
		}
	}
	terms := []any{n.keys, n.sources, next.Yielded, n.Task.Owner, n.Task.Container}
	for _, a := range n.blocks {
		terms = append(terms, a.Subpath, a.Destination, a.AsFile, a.Filename, a.Chown, a.Command)
	}
	next.Terms = n.cache.digest(terms...)
	return next
}

func (n *node) update(ctx context.Context, p *loop.Pass) loop.Result {
	if blocked := n.fillInSecrets(p); blocked != nil {
		return *blocked
	}
	if err := n.prepare(); err != nil {
		return loop.Result{Err: err}
	}
	current, last := n.Current()
	task := loop.Observe[resource.TaskState](p, n.Task.Address).Value
	// A running task is left to do as it likes with its files.
	if !n.checked || (task != nil && !task.MayRun() && !task.Ended) {
		n.checked, n.lost = true, slices.ContainsFunc(last.Witnesses, func(paths []string) bool { return len(paths) > 0 && !n.Task.Dir.HasAny(paths) })
	}
	next := n.wanted(p, last)
	asWanted := next.Terms == last.Terms && !n.lost
	if asWanted && n.isLaunch() {
		return loop.Result{} // it ends on the files that it began with
	}

	copies, blocked := n.downloads(p)
	if blocked != nil {
		pinned := !slices.ContainsFunc(n.blocks, func(a *jobspec.Artifact) bool { return !a.Download.Pinned() })
		if asWanted && (pinned || last.Run == next.Run) {
			return loop.Result{} // the task needs nothing of the cache
		}
		return *blocked
	}
	for _, c := range copies {
		next.Digests = append(next.Digests, c.digest)
	}
	defer n.Amend(func(v *resource.Value) {
		v.Remote = slices.ContainsFunc(copies, func(c *available) bool { return c.unasked })
	})
	switch {
	case slices.Contains(next.Digests, ""):
		return n.suppose(next, asWanted && last.Run == next.Run)
	case !asWanted || !slices.Equal(next.Digests, last.Digests):
		return n.replace(ctx, p, next, copies, task)
	case last.Run == next.Run:
		return loop.Result{}
	}
	last.Run = next.Run
	return loop.Result{Err: n.Commit(resource.Update[placement]{Content: current.Content, Meta: last})}
}

// downloads returns a copy for each block, or else the result of a node that waits for them.
func (n *node) downloads(p *loop.Pass) (copies []*available, blocked *loop.Result) {
	var result loop.Result
	for i, demand := range n.demands {
		in := loop.Need[available](p, demand)
		if in.Value != nil && !in.Value.asOf.IsZero() && in.Value.asOf.Before(n.launched) {
			in.Value = nil
			n.cache.each(n.keys[i], func(d *download) { d.launched(n.launched) })
		}
		if copies = append(copies, in.Value); in.Value != nil {
			// At once, so that it outlasts a crash while the others are on their way.
			if n.noted[i] != in.Value && n.cache.noteBlock(n.keys[i], n.blocks[i]) == nil {
				n.noted[i] = in.Value
			}
			continue
		}
		blocked, result.Progress.Advancing = &result, result.Progress.Advancing || in.Advancing
		if n.rotated {
			result.WakeAt = n.Env.Now().Add(progressGap) // the same error again would not wake it
		}
		if in.Err == nil || n.rotated {
			result.Waiting = append(result.Waiting, fmt.Sprintf("%s (%s)", in.Address, n.blocks[i].Download))
		} else if result.Err == nil || event.ReasonOf(in.Err) == event.Denied {
			result.Err, result.Passive = in.Err, true
		}
	}
	return copies, blocked
}

// suppose is what a dry run makes of files that it cannot see.
func (n *node) suppose(next placement, same bool) loop.Result {
	if same {
		return loop.Result{}
	}
	u := n.updateTo(next, "unknown "+next.Terms, nil)
	err := n.Commit(u)
	n.Amend(func(v *resource.Value) { v.Unknown = true })
	return loop.Result{Err: err}
}

func (n *node) updateTo(next placement, digest string, originals map[string][]byte) resource.Update[placement] {
	u := resource.Update[placement]{Meta: next, Type: event.Updated, Verb: "placed"}
	u.Answer.Text, u.Originals = []byte(digest), originals
	switch current, last := n.Current(); {
	case current.Version == 0:
	case slices.Equal(last.Keys, next.Keys) && !slices.Equal(last.Digests, next.Digests):
		u.Why = event.InputChanged.Because("its server has something new").List()
	default:
		u.Why = event.Edited.Because("its blocks changed").List()
	}
	return u
}

func (n *node) replace(ctx context.Context, p *loop.Pass, next placement, copies []*available, task *resource.TaskState) (result loop.Result) {
	current, last := n.Current()
	from := next.Terms + strings.Join(next.Digests, " ")
	if n.heldFor == from && n.holdBack(task) {
		return result
	}
	if !n.announced {
		// The copy may take long, and the task must know meanwhile why it waits.
		n.announced = true
		n.Defer()
		return loop.Result{WakeAt: n.Env.Now(), Progress: loop.Progress{Advancing: true}}
	}
	var entries []taskdir.Entry
	var originals map[string][]byte
	p.Blocking(func() {
		if entries, result.Err = n.merge(&next, copies); result.Err == nil {
			originals, result.Err = n.originals(entries, copies)
		}
	})
	if result.Err != nil {
		return result
	}
	u := n.updateTo(next, unpack.Digest(entries), originals)
	differs := string(u.Answer.Text) != string(current.Answer.Text)
	if differs && current.Version != 0 && last.Terms != "" && !n.lost && n.Task.Defers(restart()) && n.Env.Pacing.Awaits() {
		n.heldFor, n.held = from, &resource.Upcoming{
			ID: resource.VersionOf(u.Answer.Text), Edited: true, Why: append(event.InputChanged.Because(kind+" changed").List(), u.Why...),
		}
		if n.holdBack(task) {
			return result
		}
	}
	p.Blocking(func() { result.Err = n.place(ctx, entries, u, copies) })
	if result.Err != nil {
		return result
	}
	if n.lost && !differs {
		n.Env.Emit(event.Event{Address: n.Address, Type: event.Repaired, Form: "put back {label}: its files were missing", Label: n.Task.Label + "/" + kind})
	}
	n.lost, n.announced, n.held, n.heldFor = false, false, nil, ""
	n.Amend(func(v *resource.Value) { v.Upcoming = nil })
	p.Nudge(sweepAddress)
	return result
}

// holdBack offers the held files to the task, and reports whether it has yet to take them.
func (n *node) holdBack(task *resource.TaskState) bool {
	n.Amend(func(v *resource.Value) { v.Upcoming, v.Outdated = n.held, false })
	return !n.lost && (task == nil || task.Orders[n.Address].Take != n.held.ID)
}

// merge lays each block's entries over those of the blocks before it, and picks their witnesses.
func (n *node) merge(next *placement, copies []*available) ([]taskdir.Entry, error) {
	byPath, own := map[string]taskdir.Entry{}, make([][]taskdir.Entry, len(n.blocks))
	for i, a := range n.blocks {
		var err error
		if own[i], err = unpack.Select(n.cache.path(copies[i].folder), a); err != nil {
			return nil, fmt.Errorf("%s: %w", a.Download, n.checkCopies(err, copies[i:i+1]))
		}
		for _, e := range own[i] {
			byPath[e.Path] = e
			for dir := path.Dir(e.Path); dir != "." && dir != ".."; dir = path.Dir(dir) {
				if parent, known := byPath[dir]; known && parent.Mode.IsDir() {
					break
				} else if known {
					delete(byPath, dir) // an earlier block's file gives way to this folder
				}
			}
		}
	}
	maps.DeleteFunc(byPath, func(rel string, _ taskdir.Entry) bool {
		return isBelow(path.Dir(rel), func(dir string) bool {
			parent, known := byPath[dir]
			return known && !parent.Mode.IsDir()
		})
	})
	for _, entries := range own {
		entries = slices.DeleteFunc(entries, func(e taskdir.Entry) bool {
			return e.Mode.IsDir() || byPath[e.Path] != e || next.yields(e.Path) || !utf8.ValidString(e.Path)
		})
		var witnesses []string
		for i := 0; i < len(entries); i += 1 + len(entries)/maxWitnesses {
			witnesses = append(witnesses, entries[i].Path)
		}
		next.Witnesses = append(next.Witnesses, witnesses)
	}
	merged := unpack.Sorted(byPath)
	return merged, checkLinks(merged)
}

// checkLinks keeps links in the task's directory or the shared one. Each stays in its own
// block's destination, unless it leads through a link of another block.
func checkLinks(entries []taskdir.Entry) error {
	var own, shared []taskdir.Entry
	for _, e := range entries {
		if e.Mode&fs.ModeSymlink == 0 {
			continue
		}
		var isShared bool
		if e.Path, isShared = strings.CutPrefix(e.Path, "../alloc/"); isShared {
			shared = append(shared, e)
		} else {
			own = append(own, e)
		}
	}
	return cmp.Or(unpack.CheckLinks(own), unpack.CheckLinks(shared))
}

// isBelow reports whether a task-relative path, or a folder above it, matches.
func isBelow(rel string, match func(string) bool) bool {
	for ; rel != "." && rel != ".."; rel = path.Dir(rel) {
		if match(rel) {
			return true
		}
	}
	return false
}

func (m placement) yields(rel string) bool {
	return len(m.Yielded) > 0 && isBelow(rel, func(rel string) bool { return m.Yielded[rel] != "" })
}

// originals reads the templates' sources from the cache.
func (n *node) originals(entries []taskdir.Entry, copies []*available) (originals map[string][]byte, err error) {
	// Follow keeps below its top, which here is the folder above the task's.
	find := func(name string) taskdir.Entry {
		rel := path.Join("..", name)
		if own, ok := strings.CutPrefix(name, "task/"); ok {
			rel = own
		}
		i, found := slices.BinarySearchFunc(entries, rel, func(e taskdir.Entry, rel string) int { return strings.Compare(e.Path, rel) })
		if !found {
			return taskdir.Entry{}
		}
		return entries[i]
	}
	for _, rel := range n.sources {
		name, err := unpack.Follow(path.Join("task", rel), func(name string) string {
			if e := find(name); e.Mode&fs.ModeSymlink != 0 {
				return e.Content
			}
			return ""
		})
		e := find(name)
		switch {
		case err != nil || e.From == "":
			continue
		case e.Size > maxOriginal:
			return nil, fmt.Errorf("%s is the source of a template, and larger than the limit of %s", rel, size(maxOriginal))
		case originals == nil:
			originals = map[string][]byte{}
		}
		if originals[rel], err = os.ReadFile(e.From); err != nil || int64(len(originals[rel])) != e.Size {
			return nil, n.checkCopies(taskdir.ErrSourceLost, copies)
		}
	}
	return originals, nil
}

// checkCopies has copies fetched again if an error says that one of them is damaged.
func (n *node) checkCopies(err error, copies []*available) error {
	if !errors.Is(err, taskdir.ErrSourceLost) {
		return err
	}
	for _, key := range n.keys {
		for _, c := range copies {
			err = errors.Join(err, n.cache.discard(key, c.folder))
		}
	}
	return err
}

// place first stores that the files are in doubt, so that a crash cannot leave some of each version for good.
func (n *node) place(ctx context.Context, entries []taskdir.Entry, u resource.Update[placement], copies []*available) error {
	if current, last := n.Current(); current.Version != 0 && last.Terms != "" {
		last.Terms = ""
		err := n.Commit(resource.Update[placement]{Content: current.Content, Meta: last})
		if n.Amend(func(v *resource.Value) { v.Outdated, v.Handover = current.Outdated, current.Handover }); err != nil {
			return err
		}
	}
	err := n.Task.Prepare(n.Env.Files)
	if err == nil && n.lost {
		err = n.Env.Files.Create(n.Task.Dir, n.Task.Owner)
	}
	if err == nil {
		err = n.cache.host.Place(ctx, n.Task.Dir, taskdir.Tree{Entries: entries, Owner: n.Task.Owner, Yields: u.Meta.yields})
	}
	if errors.Is(err, syscall.ENOSPC) {
		return event.DiskFailing.Wrap(err)
	} else if err != nil {
		return n.checkCopies(err, copies)
	}
	return n.Commit(u)
}
