// Package account is the one place where a task's user is looked up, so that the
// owner of its files and the user of its processes cannot disagree.
package account

import (
	"errors"
	"fmt"
	"os/user"
	"strconv"
	"strings"
)

// ErrInvalid marks a user that asking again will not find.
var ErrInvalid = errors.New("invalid user")

type invalidError struct{ error }

func (invalidError) Is(target error) bool { return target == ErrInvalid }

func invalidf(format string, args ...any) error { return invalidError{fmt.Errorf(format, args...)} }

// Account is a user of this host, or a number that stands for one.
type Account struct {
	UID int

	// GID is the stated group, or else the user's own. It is -1 if there is neither.
	GID         int
	GroupStated bool

	// Name is the number, and Home is empty, if the host does not know the user.
	Name, Home string

	entry *user.User
}

// Lookup resolves USER or USER:GROUP, each part a name or a number. A number need
// not be known to this host.
func Lookup(spec string) (Account, error) {
	name, group, hasGroup := strings.Cut(spec, ":")
	if name == "" || hasGroup && group == "" {
		return Account{}, invalidf("user %q: want USER or USER:GROUP", spec)
	}
	a, err := lookupUser(name)
	if err == nil && hasGroup {
		a.GroupStated = true
		a.GID, err = LookupGroup(group)
	}
	return a, err
}

// Groups returns the supplementary groups. A stated group replaces them all.
func (a Account) Groups() []int {
	if a.entry == nil || a.GroupStated {
		return nil
	}
	var groups []int
	ids, _ := a.entry.GroupIds() // without a group file there is the primary one
	for _, id := range ids {
		if gid, ok := parseID(id); ok {
			groups = append(groups, gid)
		}
	}
	return groups
}

func lookupUser(name string) (Account, error) {
	lookup := user.Lookup
	uid, numeric := parseID(name)
	if numeric {
		lookup = user.LookupId
	}
	entry, err := lookup(name)
	switch {
	case err != nil && numeric:
		return Account{UID: uid, GID: -1, Name: strconv.Itoa(uid)}, nil
	case errors.As(err, new(user.UnknownUserError)):
		return Account{}, invalidf("user %q does not exist on this host", name)
	case err != nil:
		return Account{}, fmt.Errorf("looking up user %q: %w", name, err)
	}
	uid, hasUID := parseID(entry.Uid)
	gid, hasGID := parseID(entry.Gid)
	if !hasUID || !hasGID {
		return Account{}, invalidf("user %q has no numeric ID on this system", name)
	}
	return Account{UID: uid, GID: gid, Name: entry.Username, Home: entry.HomeDir, entry: entry}, nil
}

// LookupGroup resolves a name or a number, which need not be known to this host.
func LookupGroup(name string) (int, error) {
	if gid, numeric := parseID(name); numeric {
		return gid, nil
	}
	group, err := user.LookupGroup(name)
	if errors.As(err, new(user.UnknownGroupError)) {
		return -1, invalidf("group %q does not exist on this host", name)
	} else if err != nil {
		return -1, fmt.Errorf("looking up group %q: %w", name, err)
	}
	gid, numeric := parseID(group.Gid)
	if !numeric {
		return -1, invalidf("group %q has no numeric ID on this system", name)
	}
	return gid, nil
}

// parseID refuses the highest ID, which tells the kernel to change nothing.
func parseID(text string) (int, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return int(id), err == nil && id != 1<<32-1
}
