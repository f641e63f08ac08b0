package taskdir

import (
	"os"
	"strings"

	"github.com/reconcile/reconcile/plugins/account"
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
	a, err := account.Lookup(user)
	if err != nil {
		return Engine, err
	}
	return Owner{UID: a.UID, GID: a.GID}, nil
}
