package docker

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/reconcile/reconcile/plugins/driver"
)

const maxAccountsFile = 16 << 20

// imageUser is USER or USER:GROUP in the image with an ID.
type imageUser struct{ image, user string }

// ResolveUser implements [driver.UserResolver].
func (d *docker) ResolveUser(ctx context.Context, spec driver.Task) (driver.User, error) {
	c, err := d.decode(spec)
	if err != nil {
		return driver.User{}, err
	}
	if _, err := c.unmounted(spec); err != nil {
		return driver.User{}, driver.Errorf(driver.ErrFatal, "%w", err)
	}
	unlock, err := d.lock(ctx, spec.ID)
	if err != nil {
		return driver.User{}, err
	}
	defer unlock()

	if err := d.ensureImage(ctx, spec, &c); err != nil {
		return driver.User{}, err
	}
	d.pulled.Store(spec.ID, true)
	image, err := d.api.ImageInspect(ctx, c.Image)
	if err != nil {
		return driver.User{}, driver.Errorf(driver.ErrRetry, "look at the image: %w", err)
	}
	who := imageUser{image.ID, spec.User}
	if image.Config != nil {
		who.user = cmp.Or(who.user, image.Config.User)
	}
	user, err := d.numbersOf(ctx, spec.ID, who)
	if err != nil {
		return driver.User{}, err
	}
	daemon, err := d.describe(ctx)
	if daemon.renumbers(c.UsernsMode, user.UID) {
		user = driver.User{UID: -1, GID: -1}
	}
	return user, err
}

// numbersOf looks names up in the image. The caller holds the lock of the task's ID.
func (d *docker) numbersOf(ctx context.Context, id string, who imageUser) (_ driver.User, err error) {
	name, group, _ := strings.Cut(who.user, ":")
	uid, isUID := parseID(cmp.Or(name, "0"))
	gid, isGID := parseID(cmp.Or(group, "0"))
	if isUID && isGID {
		return driver.User{UID: uid, GID: gid}, nil
	}
	if known, ok := d.users.Load(who); ok {
		return known.(driver.User), nil
	}

	from, done, err := d.openImage(ctx, id, who.image)
	if err != nil {
		return driver.User{}, err
	}
	defer func() { err = cmp.Or(err, done()) }()
	if !isUID {
		found, err := d.lookUp(ctx, from, "/etc/passwd", name)
		if err != nil {
			return driver.User{}, err
		}
		if uid = found.id; group == "" {
			gid = found.group
		}
	}
	if !isGID {
		found, err := d.lookUp(ctx, from, "/etc/group", group)
		if err != nil {
			return driver.User{}, err
		}
		gid = found.id
	}
	user := driver.User{UID: uid, GID: gid}
	d.users.Store(who, user)
	return user, nil
}

// openImage returns a container from which an image's files can be read. Unless the task
// has one, it makes one in its name and never starts it: what a crash leaves of that
// is removed as a start that was cut short.
func (d *docker) openImage(ctx context.Context, id, image string) (_ string, done func() error, err error) {
	if t, err := d.load(ctx, id, nil); err == nil {
		return t.container, func() error { return nil }, nil
	} else if !errors.Is(err, driver.ErrGone) {
		return "", nil, err
	}
	if err := os.WriteFile(d.positionFile(id), nil, 0o600); err != nil {
		return "", nil, err
	}
	created, err := d.create(ctx, id, client.ContainerCreateOptions{
		Name:       namePrefix + id,
		Config:     &container.Config{Image: image, User: "0", Entrypoint: []string{"/never-started"}, Labels: map[string]string{labelID: id}},
		HostConfig: &container.HostConfig{NetworkMode: "none"},
	})
	return created, func() error { return d.remove(ctx, created) }, err
}

func (d *docker) lookUp(ctx context.Context, from, file, name string) (account, error) {
	found, ok, err := d.readAccount(ctx, from, file, func(a account) bool { return a.name == name })
	if err == nil && !ok && name != "root" {
		err = driver.Errorf(driver.ErrFatal, "the image's %s does not have %q", file, name)
	}
	return found, err
}

// readAccount returns the first account that matches in one of a container's files.
func (d *docker) readAccount(ctx context.Context, from, file string, match func(account) bool) (found account, ok bool, _ error) {
	copied, err := d.api.CopyFromContainer(ctx, from, client.CopyFromContainerOptions{SourcePath: file})
	if err == nil && copied.Stat.Mode&os.ModeSymlink != 0 {
		copied.Content.Close()
		copied, err = d.api.CopyFromContainer(ctx, from, client.CopyFromContainerOptions{SourcePath: copied.Stat.LinkTarget})
	}
	if err == nil {
		defer copied.Content.Close()
		archive := tar.NewReader(copied.Content)
		if _, err = archive.Next(); err == nil {
			found, ok, err = findAccount(io.LimitReader(archive, maxAccountsFile), match)
		}
	}
	if err != nil && !errdefs.IsNotFound(err) {
		return found, false, driver.Errorf(driver.ErrRetry, "read the image's %s: %w", file, err)
	}
	return found, ok, nil
}

// account is a line of /etc/passwd, or of /etc/group, which has no group of a group.
type account struct {
	name      string
	id, group int
}

func findAccount(file io.Reader, match func(account) bool) (_ account, found bool, err error) {
	lines := bufio.NewScanner(file)
	lines.Buffer(nil, maxAccountsFile+1)
	for lines.Scan() {
		fields := strings.SplitN(strings.TrimSpace(lines.Text())+":::", ":", 5)
		id, ok := parseID(fields[2])
		group, _ := parseID(fields[3])
		if a := (account{fields[0], id, group}); ok && match(a) {
			return a, true, nil
		}
	}
	return account{}, false, lines.Err()
}

// parseID takes what a container runtime takes for an ID, and gives 0 for anything else.
func parseID(text string) (int, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, false
	}
	return int(id), true
}
