package taskdir

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// FewFiles is the most files that are worth syncing one by one. See [SyncDisk].
const FewFiles = 32

// ErrSourceLost says that the From of an [Entry] is missing or cut short.
var ErrSourceLost = errors.New("its downloaded copy is damaged")

var errFolderInTheWay = errors.New("a folder is in its way")

// Tree is files that are too many or too large for [Files]. Once placed, they are
// the task's to change. A task has at most one tree.
type Tree struct {
	// Entries have task-relative paths, and are sorted by them.
	Entries []Entry

	Owner Owner // the task's

	// Yields reports whether a path is another resource's to write.
	Yields func(rel string) bool
}

// treeFile lists what was last placed. It is beside the task directory, where no task can write.
func (d Dir) treeFile() string {
	return filepath.Join(filepath.Dir(d.Path), asideName(d.name())+"-tree")
}

// nextTreeFile lists what is being placed.
func (d Dir) nextTreeFile() string { return d.treeFile() + "-next" }

// HasAny reports whether anything is at one of some task-relative paths.
func (d Dir) HasAny(paths []string) bool {
	c := cursor{open: d.openFolder}
	defer c.close()
	return slices.ContainsFunc(paths, func(rel string) bool { return c.lstat(rel) != nil })
}

// PlaceTree makes t the task's tree. It writes what is new, changed or missing, and removes what
// the last tree had and t lacks, unless the task has changed that or another's tree has it.
// All the files are written aside before any is renamed, so a full disk leaves the last tree whole.
func (d Dir) PlaceTree(ctx context.Context, t Tree) error {
	if err := errors.Join(writable(), d.check()); err != nil {
		return err
	}
	entries, err := d.placeable(t)
	if err != nil {
		return err
	}
	d.handover().RLock()
	defer d.handover().RUnlock()
	p := &placing{Dir: d, tree: t, standing: d.standing(), found: cursor{open: d.openFolder}}
	defer p.found.close()
	if p.last, err = p.loadLast(); err != nil || len(p.last)+len(entries) == 0 {
		return err
	}
	if p.sharesAny(p.last) || p.sharesAny(entries) {
		d.sharing().Lock()
		defer d.sharing().Unlock()
		p.others = d.othersEntries()
	}
	if err := p.compare(entries); err != nil {
		return err
	}
	if len(entries) > 0 {
		if err := SaveEntries(d.nextTreeFile(), entries); err != nil {
			return failed("write", d.Path, err)
		}
	}
	if err := p.stage(ctx); err != nil {
		p.unstage(p.changed)
		return errors.Join(err, os.Remove(d.nextTreeFile()))
	}
	if err := errors.Join(p.removeStale(entries), p.switchOver()); err != nil {
		return err
	}
	if len(entries) == 0 {
		return os.Remove(d.treeFile())
	}
	if err := os.Rename(d.nextTreeFile(), d.treeFile()); err != nil {
		return err
	}
	return SyncPath(filepath.Dir(d.Path))
}

// placeable returns the entries that are the tree's to write, or an error for one that may not be written.
func (d Dir) placeable(t Tree) (entries []Entry, err error) {
	for _, e := range t.Entries {
		switch {
		case isLayout(e.Path) && e.Mode.IsDir():
		case !d.contains(e.Path) || isLayout(e.Path) || strings.HasPrefix(e.Path, allocPrefix+"/logs/") || strings.HasPrefix(path.Base(e.Path), ".reconcile-"):
			return nil, fmt.Errorf("%q is a path that reconcile keeps for itself", e.Path)
		case !t.Yields(e.Path):
			entries = append(entries, e)
		}
	}
	return entries, nil
}

// placing is one call of PlaceTree.
type placing struct {
	Dir
	tree     Tree
	standing standing
	found    cursor

	last    []Entry // sorted
	changed []Entry // to write, sorted

	others map[string]bool // the shared paths that other tasks' trees have
}

func findEntry(sorted []Entry, rel string) (Entry, bool) {
	i, found := slices.BinarySearchFunc(sorted, rel, func(e Entry, rel string) int { return strings.Compare(e.Path, rel) })
	if !found {
		return Entry{}, false
	}
	return sorted[i], true
}

// loadLast returns what is on disk. After a crash in the middle of a change, that is some of each tree.
func (p *placing) loadLast() ([]Entry, error) {
	last, _ := LoadEntries(p.treeFile()) // without it, every file is written and none is removed
	interrupted, err := LoadEntries(p.nextTreeFile())
	if err != nil {
		return last, nil
	}
	p.last = last
	p.unstage(interrupted)
	var merged []Entry
	for _, e := range interrupted {
		if old, known := findEntry(last, e.Path); !known || !old.sameAs(e) {
			if info := p.found.lstat(e.Path); known && info != nil && old.untouched(info) {
				e = old
			}
			e.Content = "" // which is like no other, so it is written again
			merged = append(merged, e)
		}
	}
	unsure := len(merged)
	for _, e := range last {
		if _, replaced := findEntry(merged[:unsure], e.Path); !replaced {
			merged = append(merged, e)
		}
	}
	slices.SortFunc(merged, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	if err := SaveEntries(p.treeFile(), merged); err != nil {
		return nil, failed("write", p.Path, err)
	}
	return merged, os.Remove(p.nextTreeFile())
}

// compare finds what has to be written, and whether it can be.
func (p *placing) compare(entries []Entry) error {
	var size int64
	for i, e := range entries {
		old, known := findEntry(p.last, e.Path)
		switch info := p.found.lstat(e.Path); {
		case info != nil && known && old.sameAs(e) && p.isOwned(info, e):
			entries[i].ModTime = old.ModTime
			continue
		case info != nil && info.IsDir() && !e.Mode.IsDir() && !old.Mode.IsDir():
			return failed("write", p.Abs(e.Path), errFolderInTheWay)
		}
		p.changed, size = append(p.changed, e), size+e.Size
	}
	p.found.close() // the folders that it has missed are about to be made
	if size == 0 {
		return nil
	}
	return failed("write", p.Path, CheckRoom(filepath.Dir(p.Path), size))
}

func (p *placing) owner(e Entry) Owner {
	if !e.Chown {
		return Engine
	}
	return p.standing.ownerFor(p.tree.Owner)
}

func (p *placing) isOwned(info fs.FileInfo, e Entry) bool {
	return !e.Chown || e.Mode&fs.ModeSymlink != 0 || ownedBy(info, p.owner(e))
}

// aside differs between tasks, as two may write the same path in the shared folder.
func (p *placing) aside(e Entry) string { return asideName(p.name()+":"+path.Base(e.Path)) + "-tree" }

func (p *placing) few() bool { return len(p.changed) <= FewFiles }

func (p *placing) stage(ctx context.Context) error {
	var owner Owner
	c := cursor{open: func(rel string) (*os.Root, error) { return p.makePath(p.standing, rel, owner) }}
	defer c.close()
	for _, e := range p.changed {
		owner = p.owner(e)
		folder, err := c.parent(e.Path)
		if err == nil {
			err = p.stageEntry(ctx, folder, e)
		}
		if errors.Is(err, ErrSourceLost) {
			return err
		} else if err != nil {
			return failed("write", p.Abs(e.Path), err)
		}
	}
	if p.few() {
		return nil
	}
	return SyncDisk(filepath.Dir(p.Path))
}

func (p *placing) stageEntry(ctx context.Context, folder *os.Root, e Entry) error {
	owner, aside := p.owner(e), p.aside(e)
	if e.Mode.IsDir() {
		made, err := makeFolder(folder, path.Base(e.Path), owner, e.Mode.Perm())
		if err != nil {
			return err
		}
		defer made.Close()
		return p.giveFolder(made, e, owner)
	}
	if err := discard(folder, aside); err != nil {
		return err
	}
	if !e.Mode.IsRegular() {
		// A link stays the engine's. By the time of a chown, a task could have put any file in its place.
		return folder.Symlink(e.Content, aside)
	}
	file, err := folder.OpenFile(aside, os.O_WRONLY|os.O_CREATE|os.O_EXCL|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return err
	}
	if err = copyContent(ctx, file, e); err == nil {
		err = errors.Join(setAccess(file, owner, e.Mode.Perm()), folder.Chtimes(aside, time.Time{}, time.Unix(e.ModTime, 0)))
	}
	if err == nil && p.few() {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// copyContent leaves the copying to the kernel, which shares blocks where it can.
func copyContent(ctx context.Context, to *os.File, e Entry) error {
	const chunk = 64 << 20
	from, err := os.Open(e.From)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrSourceLost
	} else if err != nil {
		return err
	}
	defer from.Close()
	for left := e.Size; left > 0 && ctx.Err() == nil; left -= chunk {
		if _, err := io.CopyN(to, from, min(left, chunk)); errors.Is(err, io.EOF) {
			return ErrSourceLost
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// unstage removes what stage has made for entries. What it cannot remove is in no one's way.
func (p *placing) unstage(entries []Entry) {
	defer p.found.close()
	for _, e := range slices.Backward(entries) {
		folder, err := p.found.parent(e.Path)
		if err != nil {
			continue
		}
		if _, known := findEntry(p.last, e.Path); !e.Mode.IsDir() {
			_ = folder.Remove(p.aside(e))
		} else if info := p.found.lstat(e.Path); !known && info != nil && info.IsDir() {
			_ = folder.Remove(path.Base(e.Path)) // if it is empty
		}
	}
}

func (p *placing) removeStale(entries []Entry) error {
	defer p.found.close()
	for _, old := range slices.Backward(p.last) {
		if e, stays := findEntry(entries, old.Path); (stays && e.Mode.IsDir() == old.Mode.IsDir()) || (!stays && p.others[old.Path]) || p.tree.Yields(old.Path) {
			continue
		}
		if info := p.found.lstat(old.Path); info == nil || !old.untouched(info) {
			continue
		}
		// A folder stays for as long as anything is in it.
		if err := p.found.folder.Remove(path.Base(old.Path)); err != nil && !old.Mode.IsDir() && !absent(err) {
			return failed("remove", p.Abs(old.Path), err)
		}
	}
	return nil
}

func (p *placing) switchOver() error {
	for _, e := range p.changed {
		folder, err := p.found.parent(e.Path)
		if err == nil && !e.Mode.IsDir() {
			err = folder.Rename(p.aside(e), path.Base(e.Path))
		}
		if err == nil && p.few() {
			err = syncFolder(folder)
		}
		if errors.Is(err, fs.ErrExist) || errors.Is(err, syscall.EISDIR) {
			err = errFolderInTheWay
		}
		if err != nil {
			return failed("write", p.Abs(e.Path), err)
		}
	}
	if p.few() {
		return nil
	}
	return SyncDisk(filepath.Dir(p.Path))
}

// refitTree gives a container's user the entries that were placed before anyone knew who that is.
func (d Dir) refitTree(s standing) error {
	if !s.gated || !isGuest(s.User) {
		return nil
	}
	entries, _ := LoadEntries(d.treeFile()) // most tasks have none
	c := cursor{open: d.openFolder}
	defer c.close()
	for _, e := range entries {
		if !e.Chown {
			continue
		}
		if info := c.lstat(e.Path); info == nil || ownedBy(info, s.User) || !e.untouched(info) {
			continue
		}
		if err := d.giveEntry(c.folder, e, s.User); err != nil {
			return failed("hand over", d.Abs(e.Path), err)
		}
	}
	return nil
}

// giveFolder leaves a closed folder in the shared one as it is. It may be another task's, and moved here.
func (d Dir) giveFolder(folder *os.Root, e Entry, to Owner) error {
	info, err := folder.Stat(".")
	if err != nil || to == Engine || (d.isShared(e.Path) && info.Mode()&othersRead == 0) {
		return err
	}
	return withFolder(folder, func(f *os.File) error { return setAccess(f, to, info.Mode().Perm()) })
}

func (d Dir) giveEntry(folder *os.Root, e Entry, to Owner) error {
	switch {
	case e.Mode.IsDir():
		inner, err := enter(folder, path.Base(e.Path))
		if err != nil {
			return err
		}
		defer inner.Close()
		return d.giveFolder(inner, e, to)
	case !e.Mode.IsRegular():
		return nil
	}
	file, _, err := openRegular(folder, path.Base(e.Path))
	if err != nil {
		return err
	}
	defer file.Close()
	// It could be any file, moved or linked here by a task.
	sum := sha256.New()
	if _, err := io.Copy(sum, io.LimitReader(file, e.Size+1)); err != nil || hex.EncodeToString(sum.Sum(nil)) != e.Content {
		return err
	}
	return file.Chown(to.UID, to.GID)
}

// cursor keeps a folder open for as long as one path after another is in it.
type cursor struct {
	open   func(rel string) (*os.Root, error)
	at     string
	folder *os.Root
	err    error
}

func (c *cursor) parent(rel string) (*os.Root, error) {
	if dir := path.Dir(rel); dir != c.at {
		c.close()
		c.at = dir
		c.folder, c.err = c.open(dir)
	}
	return c.folder, c.err
}

// lstat returns nil for what cannot be reached. Otherwise c.folder is the parent of rel.
func (c *cursor) lstat(rel string) fs.FileInfo {
	folder, err := c.parent(rel)
	if err != nil {
		return nil
	}
	info, err := folder.Lstat(path.Base(rel))
	if err != nil {
		return nil
	}
	return info
}

func (c *cursor) close() {
	if c.folder != nil {
		c.folder.Close()
	}
	c.at, c.folder, c.err = "", nil, nil
}
