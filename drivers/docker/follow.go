package docker

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"github.com/reconcile/reconcile/plugins/driver"
)

const (
	filesSuffix = ".files"
	labelFiles  = "reconcile.files.v1" // a list of fileSource

	followInterval = 250 * time.Millisecond
)

// fileSource is a file of the group's folders that a container mounts by itself.
type fileSource struct {
	Top string `json:"top"`
	Rel string `json:"rel"`

	// Link is the driver's name for the file that is mounted, in a folder like [docker.filesFolder].
	Link string `json:"link"`
}

// filesFolder holds the files that the driver keeps for a task's container to mount.
func (d *docker) filesFolder(id string) string { return filepath.Join(d.filesDir, id+filesSuffix) }

// secretsLink is the name, in a [docker.filesFolder], of a link to its twin beside the task's
// secrets. A hard link cannot leave their file system.
const secretsLink = "secrets"

func (d *docker) removeFiles(id string) error {
	if twin, err := os.Readlink(filepath.Join(d.filesFolder(id), secretsLink)); err == nil {
		if err := os.RemoveAll(twin); err != nil {
			return err
		}
	}
	return os.RemoveAll(d.filesFolder(id))
}

// linkFolder returns the folder for the driver's links to the files in top.
func (d *docker) linkFolder(spec driver.Task, top string) (string, error) {
	folder := d.filesFolder(spec.ID)
	if top != spec.SecretsDir {
		return folder, nil
	}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return "", err
	}
	twin := filepath.Join(filepath.Dir(top), filepath.Base(folder))
	if err := os.Symlink(twin, filepath.Join(folder, secretsLink)); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return twin, nil
}

// linkFiles has a request mount each such file by a hard link of the driver's. A mount keeps
// showing the old file when a new one is renamed over it, and the link is how the driver then
// reaches the old one, to give it the new content.
func (d *docker) linkFiles(spec driver.Task, o *client.ContainerCreateOptions) error {
	if err := d.removeFiles(spec.ID); err != nil {
		return err
	}
	var sources []fileSource
	link := func(source string) string {
		top, rel := taskFolder(spec, source)
		if info, err := os.Stat(source); top == "" || err != nil || !info.Mode().IsRegular() {
			return source
		}
		folder, folderErr := d.linkFolder(spec, top)
		at := filepath.Join(folder, strconv.Itoa(len(sources)))
		realTop, realRel, err := resolveBelow(top, source)
		if err = errors.Join(folderErr, err); err == nil {
			_, err = pin(realTop, realRel, at, false, time.Time{})
		}
		if err != nil {
			d.log.Warn("a file that is mounted by itself will not change in the container until it restarts; mount its folder to see it renewed",
				"task", spec.Name, "error", withoutPath(err))
			return source
		}
		sources = append(sources, fileSource{top, rel, at})
		return at
	}
	for i, bind := range o.HostConfig.Binds {
		source, rest, _ := strings.Cut(bind, ":")
		o.HostConfig.Binds[i] = link(source) + ":" + rest
	}
	for i, m := range o.HostConfig.Mounts {
		if m.Type == mount.TypeBind {
			o.HostConfig.Mounts[i].Source = link(m.Source)
		}
	}
	if len(sources) == 0 {
		return nil
	}
	encoded, err := json.Marshal(sources)
	o.Config.Labels[labelFiles] = string(encoded)
	return err
}

// mountedFiles keeps the files that a container mounts like their sources.
type mountedFiles struct {
	log     hclog.Logger
	sources []fileSource

	mu     sync.Mutex
	copied []fs.FileInfo // what each source was when it was last copied
	failed bool
}

// mountedFiles returns nil if the container with these labels has none.
func (d *docker) mountedFiles(labels map[string]string) *mountedFiles {
	m := &mountedFiles{log: d.log.With("task", labels[labelTask])}
	if json.Unmarshal([]byte(labels[labelFiles]), &m.sources) != nil {
		return nil
	}
	m.copied = make([]fs.FileInfo, len(m.sources))
	return m
}

func (m *mountedFiles) follow(ctx context.Context) {
	ticker := time.NewTicker(followInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			_ = m.update() // it has logged the error
		case <-ctx.Done():
			return
		}
	}
}

// update also comes before each signal and script, which tell the task to read its files.
func (m *mountedFiles) update() (err error) {
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range m.sources {
		err = errors.Join(err, withoutPath(m.copy(i)))
	}
	if err != nil && !m.failed {
		m.log.Warn("cannot update a file that a container mounts", "error", err)
	}
	if m.failed = err != nil; m.failed {
		return driver.Errorf(driver.ErrRetry, "update a file that the container mounts: %w", err)
	}
	return nil
}

func (m *mountedFiles) copy(i int) error {
	link := m.sources[i].Link
	mounted, err := os.Lstat(link)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(m.sources[i].Top)
	if err != nil {
		return err
	}
	defer root.Close()
	from, err := root.OpenFile(m.sources[i].Rel, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil //nolint:nilerr // the container keeps the last content of a file that is gone
	}
	defer from.Close()
	info, err := from.Stat()
	if last := m.copied[i]; err != nil || !info.Mode().IsRegular() || os.SameFile(mounted, info) ||
		last != nil && os.SameFile(last, info) && last.ModTime().Equal(info.ModTime()) && last.Size() == info.Size() {
		return err
	}
	if hasOtherName(link, mounted) {
		return nil
	}
	if err := overwrite(link, from, info); err != nil {
		return err
	}
	m.copied[i] = info
	return nil
}

// hasOtherName reports whether a file has a name besides the driver's links. It was then
// moved and not replaced, and is not the driver's to write.
func hasOtherName(link string, file fs.FileInfo) bool {
	if linksOf(file) == 1 {
		return false
	}
	state, ours := os.DirFS(filepath.Dir(filepath.Dir(link))), uint64(0)
	links, _ := fs.Glob(state, "*"+filesSuffix+"/*") // the pattern is valid
	for _, name := range links {
		if other, err := fs.Lstat(state, name); err == nil && os.SameFile(file, other) {
			ours++
		}
	}
	return linksOf(file) > ours
}

// overwrite cuts the file last, so that a reader never finds it empty.
func overwrite(path string, from io.Reader, like fs.FileInfo) error {
	if os.Geteuid() != 0 {
		_ = os.Chmod(path, like.Mode().Perm()|0o200) // the open says what is wrong
	}
	to, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_ = to.Chown(ownerOf(like)) // only root gives files away
	if err = to.Chmod(like.Mode().Perm()); err == nil {
		var n int64
		if n, err = io.Copy(to, io.LimitReader(from, like.Size())); err == nil {
			err = to.Truncate(n)
		}
	}
	return errors.Join(err, to.Close())
}
