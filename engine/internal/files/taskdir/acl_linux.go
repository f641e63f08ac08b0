package taskdir

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/driver"
)

// The users of a group's tasks have no Unix group in common, so letting them in takes
// an access control list. The kernel's form of one is a version, then entries in
// order of tag and ID.
const (
	aclAttribute = "system.posix_acl_access"
	aclVersion   = 2
	aclNoID      = 1<<32 - 1
	aclMaxBytes  = 4096

	aclOwner      = 0x01
	aclUser       = 0x02
	aclOwnerGroup = 0x04
	aclGroup      = 0x08
	aclMask       = 0x10
	aclOther      = 0x20

	aclRead = 4
	aclAll  = 7
)

type aclEntry struct {
	Tag, Perm uint16
	ID        uint32
}

type acl []aclEntry

func aclOf(mode fs.FileMode) acl {
	return acl{{aclOwner, uint16(mode >> 6 & 7), aclNoID}, {aclOwnerGroup, uint16(mode >> 3 & 7), aclNoID}, {aclOther, uint16(mode & 7), aclNoID}}
}

// with returns the list with guests given perm.
func (a acl) with(g guests, perm uint16) acl {
	if g.none() {
		return a
	}
	var added acl
	for _, uid := range g.users {
		added = append(added, aclEntry{aclUser, perm, uint32(uid)})
	}
	if g.containers {
		added = append(added, aclEntry{aclGroup, perm, driver.AllocGroup})
	}
	mask := aclEntry{aclMask, perm, aclNoID}
	for _, e := range a {
		if e.Tag == aclOwnerGroup {
			mask.Perm |= e.Perm
		}
	}
	order := func(a, b aclEntry) int { return cmp.Or(cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.ID, b.ID)) }
	all := slices.Concat(added, acl{mask}, a)
	slices.SortStableFunc(all, order)
	return slices.CompactFunc(all, func(a, b aclEntry) bool { return order(a, b) == 0 })
}

func setReaders(file *os.File, mode fs.FileMode, readers guests) error {
	return writeACL(file, aclOf(mode).with(readers, aclRead))
}

func hasReaders(file *os.File, mode fs.FileMode, readers guests) (bool, error) {
	found, err := readACL(file)
	return slices.Equal(found, aclOf(mode).with(readers, aclRead)), err
}

// setWriters lets guests write to a folder, and with only set, no other user that the list names.
func setWriters(folder *os.File, writers guests, only bool) error {
	found, err := readACL(folder)
	if err != nil {
		return err
	}
	next := slices.DeleteFunc(slices.Clone(found), func(e aclEntry) bool {
		return only && e.Perm == aclAll && (e.Tag == aclUser || (e.Tag == aclGroup && e.ID == driver.AllocGroup))
	}).with(writers, aclAll)
	if slices.Equal(found, next) {
		return nil
	}
	return writeACL(folder, next)
}

// permits reports whether the kernel would give a user other than root a permission on an open file.
func permits(file *os.File, user *rights, want fs.FileMode) (bool, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return false, err
	}
	list, err := readACL(file)
	if errors.Is(err, errNoACL) {
		list, err = aclOf(fs.FileMode(stat.Mode)), nil
	}
	// With a list, the mode's group bits are its mask.
	masked := func(e aclEntry) bool { return fs.FileMode(e.Perm)&fs.FileMode(stat.Mode>>3)&want != 0 }
	inGroup := false
	for _, e := range list {
		switch {
		case e.Tag == aclOwner && int(stat.Uid) == user.uid, e.Tag == aclOther && !inGroup:
			return fs.FileMode(e.Perm)&want != 0, nil
		case e.Tag == aclUser && int(e.ID) == user.uid:
			return masked(e), nil
		case e.Tag == aclOwnerGroup && user.inGroup(stat.Gid), e.Tag == aclGroup && user.inGroup(e.ID):
			if inGroup = true; masked(e) {
				return true, nil
			}
		}
	}
	return false, err
}

func readACL(file *os.File) (acl, error) {
	raw := make([]byte, aclMaxBytes)
	n, err := unix.Fgetxattr(int(file.Fd()), aclAttribute, raw)
	if errors.Is(err, unix.ENODATA) {
		info, err := file.Stat()
		if err != nil {
			return nil, err
		}
		return aclOf(info.Mode()), nil
	} else if err != nil {
		return nil, aclError(err)
	}
	raw = raw[min(n, 4):n]
	entries := make(acl, len(raw)/binary.Size(aclEntry{}))
	_, err = binary.Decode(raw, binary.LittleEndian, entries)
	return entries, err
}

func writeACL(file *os.File, entries acl) error {
	raw, err := binary.Append(binary.LittleEndian.AppendUint32(nil, aclVersion), binary.LittleEndian, entries)
	if err != nil {
		return err
	}
	return aclError(unix.Fsetxattr(int(file.Fd()), aclAttribute, raw, 0))
}

func aclError(err error) error {
	if errors.Is(err, unix.ENOTSUP) {
		return errNoACL
	}
	return err
}
