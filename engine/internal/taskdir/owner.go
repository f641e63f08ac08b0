package taskdir

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
)

// Owner is the user and group of a file. An ID of -1 leaves that part as the
// engine creates it.
type Owner struct {
	UID int `json:"uid"`
	GID int `json:"gid"`
}

// Engine is the owner of files that stay as the engine creates them.
var Engine = Owner{-1, -1}

// orEngine names the engine's user outright, for a file that may now be another's.
func (o Owner) orEngine() Owner {
	if o.UID < 0 {
		o.UID = os.Geteuid()
	}
	return o
}

// ContainerOwner is [LookupOwner] for a container. Its users are its image's, so only
// a number means anything here, and only to an engine that can give files away.
// The rest is settled by [FS.Admit].
func ContainerOwner(user string) (Owner, error) {
	if strings.Trim(user, "0123456789:") != "" || os.Geteuid() != 0 {
		return Engine, nil
	}
	return LookupOwner(user)
}

// LookupOwner resolves a task's user: "" for [Engine], USER or USER:GROUP, each
// part a name or a number. A number need not be known to this host, as it may be
// meant for a container. Without a group, such a user's files keep the engine's.
func LookupOwner(user string) (Owner, error) {
	if user == "" {
		return Engine, nil
	}
	name, group, hasGroup := strings.Cut(user, ":")
	if name == "" || (hasGroup && group == "") {
		return Engine, fmt.Errorf("user %q: want USER or USER:GROUP", user)
	}
	owner, err := lookupUser(name)
	if err == nil && hasGroup {
		owner.GID, err = lookupGroup(group)
	}
	if err != nil {
		return Engine, err
	}
	return owner, nil
}

func lookupUser(name string) (Owner, error) {
	lookup := user.Lookup
	uid, numeric := parseID(name)
	if numeric {
		lookup = user.LookupId
	}
	account, err := lookup(name)
	switch {
	case err != nil && numeric:
		return Owner{UID: uid, GID: -1}, nil
	case errors.As(err, new(user.UnknownUserError)):
		return Engine, fmt.Errorf("user %q does not exist on this host", name)
	case err != nil:
		return Engine, fmt.Errorf("looking up user %q: %w", name, err)
	}
	uid, hasUID := parseID(account.Uid)
	gid, hasGID := parseID(account.Gid)
	if !hasUID || !hasGID {
		return Engine, fmt.Errorf("user %q has no numeric ID on this system", name)
	}
	return Owner{UID: uid, GID: gid}, nil
}

func lookupGroup(name string) (int, error) {
	if gid, numeric := parseID(name); numeric {
		return gid, nil
	}
	group, err := user.LookupGroup(name)
	if errors.As(err, new(user.UnknownGroupError)) {
		return -1, fmt.Errorf("group %q does not exist on this host", name)
	} else if err != nil {
		return -1, fmt.Errorf("looking up group %q: %w", name, err)
	}
	gid, numeric := parseID(group.Gid)
	if !numeric {
		return -1, fmt.Errorf("group %q has no numeric ID on this system", name)
	}
	return gid, nil
}

// parseID refuses the highest ID, which the kernel reads as -1.
func parseID(text string) (int, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return int(id), err == nil && id != 1<<32-1
}
