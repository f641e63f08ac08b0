package docker

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/moby/moby/client"

	"github.com/reconcile/reconcile/plugins/driver"
)

// withLogin returns a container's variables, with USER and LOGNAME where neither they nor the image set them.
func (d *docker) withLogin(ctx context.Context, id string, options client.ContainerCreateOptions) ([]string, error) {
	env := options.Config.Env
	image, err := d.api.ImageInspect(ctx, options.Config.Image)
	if err != nil {
		return nil, driver.Errorf(driver.ErrRetry, "look at the image: %w", err)
	}
	who, set := imageUser{image.ID, options.Config.User}, env
	if image.Config != nil {
		who.user, set = cmp.Or(who.user, image.Config.User), slices.Concat(env, image.Config.Env)
	}
	lacking := slices.DeleteFunc([]string{"LOGNAME=", "USER="}, func(prefix string) bool {
		return slices.ContainsFunc(set, func(entry string) bool { return strings.HasPrefix(entry, prefix) })
	})
	// With keep-id, Podman runs it as its own user, whom the image does not know.
	if len(lacking) == 0 || who.user == "" && strings.HasPrefix(string(options.HostConfig.UsernsMode), "keep-id") {
		return env, nil
	}
	name, err := d.nameOf(ctx, id, who)
	for i := range lacking {
		lacking[i] += name
	}
	return slices.Concat(env, lacking), err
}

// nameOf returns the name that an image has for a user, or else the number.
func (d *docker) nameOf(ctx context.Context, id string, who imageUser) (_ string, err error) {
	name, _, _ := strings.Cut(who.user, ":")
	uid, numeric := parseID(cmp.Or(name, "0"))
	switch {
	case !numeric:
		return name, nil
	case uid == 0:
		return "root", nil
	}
	if known, ok := d.userNames.Load(who); ok {
		return known.(string), nil
	}
	from, done, err := d.openImage(ctx, id, who.image)
	if err != nil {
		return "", err
	}
	defer func() { err = cmp.Or(err, done()) }()
	found, _, err := d.readAccount(ctx, from, "/etc/passwd", func(a account) bool { return a.id == uid })
	if err != nil {
		return "", err
	}
	name = cmp.Or(found.name, name)
	d.userNames.Store(who, name)
	return name, nil
}
