package taskdir

import (
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/reconcile/reconcile/plugins/account"
	"github.com/reconcile/reconcile/plugins/driver"
)

// ErrClosed is the error for a read that the task's user could not have made itself.
var ErrClosed = errors.New("the task's user may not read it")

// rights is a user and its groups. A nil one may read everything.
type rights struct {
	uid    int // -1 if it is not known
	groups []int
}

// rightsAt returns the rights with which the task's process would open a task-relative path.
func (d Dir) rightsAt(user, rel string) (*rights, error) {
	if self := d.member(Engine); self.container {
		return d.containerRights(self.owner, rel), nil
	}
	if user == "" {
		return nil, nil
	}
	a, err := account.Lookup(user)
	if err != nil || !isGuest(Owner{UID: a.UID}) {
		return nil, err
	}
	return &rights{a.UID, append(a.Groups(), a.GID)}, nil
}

func (d Dir) containerRights(stated Owner, rel string) *rights {
	user := stated
	if s := d.standing(); s.admitted && s.InGroup && !s.Anyone {
		if user = s.User; user == Engine {
			return nil
		}
	} else if user.UID == 0 || user.UID < 0 && !d.isShared(rel) {
		return nil // until its user is known, what is in its own directory is open to it
	}
	return &rights{user.UID, []int{user.GID, driver.AllocGroup}}
}

// enter is the function of that name, for a folder that the user may search.
func (r *rights) enter(root *os.Root, name string) (*os.Root, error) {
	const search = 1
	inner, err := enter(root, name)
	if err != nil || r == nil {
		return inner, err
	}
	if err := withFolder(inner, func(folder *os.File) error { return r.check(folder, search) }); err != nil {
		inner.Close()
		return nil, err
	}
	return inner, nil
}

// check returns ErrClosed unless the user has a permission, as one of a mode's three digits gives it.
func (r *rights) check(file *os.File, want fs.FileMode) error {
	if r == nil {
		return nil
	}
	ok, err := permits(file, r, want)
	if err == nil && !ok {
		return ErrClosed
	}
	return err
}

func (r *rights) inGroup(gid uint32) bool { return slices.Contains(r.groups, int(gid)) }
