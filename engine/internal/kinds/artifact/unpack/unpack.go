// Package unpack keeps a download in a folder, as a list of entries and one file for each
// content. The files are named by their digests, and links are only listed, so no name that
// an archive gives ever reaches the disk here.
package unpack

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
)

// MaxEntries bounds the files, folders and links of one download.
const MaxEntries = 200_000

const (
	maxPath  = 1024
	maxName  = 255
	listName = "list"

	// loneName is the path of a file that is in no archive.
	loneName = "file"
)

// Builder fills a folder. After an error, the folder is of no use.
type Builder struct {
	Dir     string
	MaxSize int64

	// Worked is told of each piece of work, in bytes.
	Worked func(int64)

	entries map[string]taskdir.Entry
	count   int
	size    int64
	files   int
	buffer  []byte
}

// TooLarge is the error for what exceeds a limit in bytes.
func TooLarge(limit int64) error {
	return event.TooLarge.Wrap(fmt.Errorf("it is larger than its max_size of %s", units.BytesSize(float64(limit))))
}

// TooMany is the error for what exceeds [MaxEntries].
func TooMany() error {
	return event.TooLarge.Wrap(fmt.Errorf("it has more than %d files and folders", MaxEntries))
}

func refuse(name, problem string) error {
	return event.BadArchive.Wrap(fmt.Errorf("its entry %.200q %s", name, problem))
}

// CheckName returns an error for a name that no entry may have.
func CheckName(name string) error {
	_, err := cleanName(name)
	return err
}

// cleanName returns the path of an entry, which is "." for the top.
func cleanName(name string) (string, error) {
	parts := strings.Split(name, "/")
	switch {
	case path.IsAbs(name) && path.Clean(name) != "/", slices.Contains(parts, ".."):
		return "", refuse(name, "is outside the destination")
	case len(name) > maxPath, slices.ContainsFunc(parts, func(part string) bool { return len(part) > maxName }):
		return "", refuse(name, "has too long a name")
	case strings.ContainsRune(name, 0):
		return "", refuse(name, "has a NUL in its name")
	}
	return path.Clean("./" + name), nil
}

// admit checks an entry before its content is read, and lists its parents.
func (b *Builder) admit(name string, e *taskdir.Entry) (err error) {
	if e.Path, err = cleanName(name); err != nil {
		return err
	}
	if b.entries == nil {
		b.entries = map[string]taskdir.Entry{".": {Path: ".", Mode: fs.ModeDir}}
	}
	if old, twice := b.entries[e.Path]; twice && old.Mode.IsDir() != e.Mode.IsDir() {
		return refuse(name, "is both a folder and something else")
	}
	for dir := path.Dir(e.Path); ; dir = path.Dir(dir) {
		if parent, known := b.entries[dir]; known && !parent.Mode.IsDir() {
			return refuse(name, fmt.Sprintf("is below %.200q, which is not a folder", dir))
		} else if known {
			break
		}
		b.entries[dir], b.count = taskdir.Entry{Path: dir, Mode: fs.ModeDir | 0o755}, b.count+1
	}
	if b.count++; b.count > MaxEntries {
		return TooMany()
	}
	if e.Size < 0 || e.Size > b.MaxSize-b.size {
		return TooLarge(b.MaxSize)
	}
	return nil
}

// add lists an entry. Size is what the archive claims, or zero. Content gives a file's bytes.
// No mode keeps a special bit, or lets others write.
func (b *Builder) add(ctx context.Context, name string, info fs.FileInfo, link string, content func(*taskdir.Entry) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var e taskdir.Entry
	switch mode := info.Mode(); mode.Type() {
	case fs.ModeDir:
		e.Mode = fs.ModeDir | mode&0o755 | 0o700
	case fs.ModeSymlink:
		if e.Mode, e.Content = fs.ModeSymlink, link; link == "" || len(link) > maxPath || strings.ContainsRune(link, 0) {
			return refuse(name, "is a link with no valid target")
		}
	case 0:
		e.Mode, e.Size, e.ModTime = mode&0o755|0o400, info.Size(), min(max(info.ModTime().Unix(), 0), time.Now().Unix())
	default:
		return refuse(name, "is a device, a pipe or a socket")
	}
	if err := b.admit(name, &e); err != nil {
		return err
	}
	if e.Mode.IsRegular() {
		if err := content(&e); err != nil {
			return err
		}
	}
	b.entries[e.Path], b.size = e, b.size+e.Size
	b.Worked(1)
	return nil
}

// copy counts what it copies, whatever size was claimed.
func (b *Builder) copy(ctx context.Context, to io.Writer, from io.Reader, e *taskdir.Entry) error {
	if b.buffer == nil {
		b.buffer = make([]byte, 256<<10)
	}
	sum := sha256.New()
	for e.Size = 0; ctx.Err() == nil; {
		n, readErr := from.Read(b.buffer)
		if e.Size += int64(n); e.Size > b.MaxSize-b.size {
			return TooLarge(b.MaxSize)
		}
		sum.Write(b.buffer[:n])
		if _, err := to.Write(b.buffer[:n]); err != nil {
			return err
		}
		if b.Worked(int64(n)); errors.Is(readErr, io.EOF) {
			e.Content = hex.EncodeToString(sum.Sum(nil))
			return nil
		} else if readErr != nil {
			return damaged(readErr)
		}
	}
	return ctx.Err()
}

// store writes a file's bytes.
func (b *Builder) store(ctx context.Context, from io.Reader, e *taskdir.Entry) error {
	if err := taskdir.CheckRoom(b.Dir, e.Size); err != nil {
		return err
	}
	file, err := Create(filepath.Join(b.Dir, "next"))
	if err != nil {
		return err
	}
	if err := errors.Join(b.copy(ctx, file, from, e), file.Close()); err != nil {
		return err
	}
	return b.keep(file.file.Name(), e)
}

// adopt takes over a file that is on disk already.
func (b *Builder) adopt(ctx context.Context, name string, e *taskdir.Entry) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	if err := errors.Join(b.copy(ctx, io.Discard, file, e), file.Close()); err != nil {
		return err
	}
	return b.keep(name, e)
}

func (b *Builder) keep(name string, e *taskdir.Entry) error {
	if b.files++; b.files <= taskdir.FewFiles {
		if err := taskdir.SyncPath(name); err != nil {
			return err
		}
	}
	return os.Rename(name, filepath.Join(b.Dir, e.Content))
}

// AddFolder moves in what a folder holds. It must be on the same file system.
func (b *Builder) AddFolder(ctx context.Context, top string) error {
	return filepath.WalkDir(top, func(name string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := d.Info()
		if err != nil {
			return err
		}
		link, _ := os.Readlink(name) // add checks that a link has one
		rel := filepath.ToSlash("." + strings.TrimPrefix(name, top))
		return b.add(ctx, rel, withMode{info, usualMode(info.Mode())}, link, func(e *taskdir.Entry) error { return b.adopt(ctx, name, e) })
	})
}

// usualMode returns the mode that a file would have got under the usual umask.
func usualMode(mode fs.FileMode) fs.FileMode {
	if mode&0o100 != 0 {
		return mode.Type() | 0o755
	}
	return mode.Type() | 0o644
}

type withMode struct {
	fs.FileInfo
	mode fs.FileMode
}

func (w withMode) Mode() fs.FileMode { return w.mode }

// Finish syncs the folder, and returns the digest and the size of what it has.
func (b *Builder) Finish() (digest string, size int64, err error) {
	if delete(b.entries, "."); len(b.entries) == 0 {
		return "", 0, event.BadArchive.Wrap(errors.New("the archive is empty"))
	}
	entries := Sorted(b.entries)
	if b.files > taskdir.FewFiles {
		err = taskdir.SyncDisk(b.Dir)
	}
	if err == nil {
		err = taskdir.SaveEntries(filepath.Join(b.Dir, listName), entries)
	}
	return Digest(entries), b.size, errors.Join(err, taskdir.SyncPath(filepath.Dir(b.Dir)))
}

// Sorted returns entries in the order of their paths, which puts a folder before what it holds.
func Sorted(byPath map[string]taskdir.Entry) []taskdir.Entry {
	return slices.SortedFunc(maps.Values(byPath), func(a, b taskdir.Entry) int { return strings.Compare(a.Path, b.Path) })
}

// Digest tells one set of entries from another. It leaves out times and Git's own
// files, which differ between two clones of one commit.
func Digest(entries []taskdir.Entry) string {
	sum := sha256.New()
	for _, e := range entries {
		if !strings.Contains("/"+e.Path, "/.git/") {
			fmt.Fprintf(sum, "%q %o %q %t\n", e.Path, uint32(e.Mode), e.Content, e.Chown)
		}
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// File is a new file that refuses to fill its disk.
type File struct {
	file      *os.File
	unchecked int64
}

// Create makes a [File].
func Create(name string) (*File, error) {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	return &File{file: file}, err
}

func (f *File) Write(p []byte) (int, error) {
	const checkEvery = 128 << 10
	if f.unchecked += int64(len(p)); f.unchecked >= checkEvery {
		if err := taskdir.CheckRoom(f.file.Name(), int64(len(p))); err != nil {
			return 0, err
		}
		f.unchecked = 0
	}
	return f.file.Write(p)
}

// Close does not sync it.
func (f *File) Close() error { return f.file.Close() }
