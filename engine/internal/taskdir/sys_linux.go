package taskdir

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

var engineUID = os.Geteuid()

func writable() error { return nil }

func ownedBy(info fs.FileInfo, owner Owner) bool {
	if owner.UID < 0 {
		owner.UID = engineUID
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == owner.UID && (owner.GID < 0 || int(stat.Gid) == owner.GID)
}

// startWriteback is a hint: the sync that follows reports any failure.
func startWriteback(file *os.File) {
	_ = unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE)
}

// The kernel's form of an access control list is a version, then entries in
// order of tag and ID.
const (
	aclAttribute = "system.posix_acl_access"
	aclVersion   = 2
	aclNoID      = 1<<32 - 1
	aclMaxBytes  = 4096

	aclOwner = 0x01
	aclUser  = 0x02
	aclGroup = 0x04
	aclMask  = 0x10
	aclOther = 0x20
)

type aclEntry struct {
	Tag, Perm uint16
	ID        uint32
}

// isGuest reports whether a user needs leave to write to the engine's folders.
func isGuest(user Owner) bool { return user.UID > 0 && user.UID != engineUID }

// share lets one more user write to a folder. The users of a group's tasks have
// no Unix group in common, so it takes an access control list; on a file system
// without them, the folder is opened to everyone.
func share(root *os.Root, user Owner) error {
	if !isGuest(user) {
		return nil
	}
	return withFolder(root, func(folder *os.File) error {
		err := grant(int(folder.Fd()), uint32(user.UID))
		if !errors.Is(err, unix.ENOTSUP) {
			return err
		}
		info, err := folder.Stat()
		if err != nil || info.Mode().Perm() == fs.ModePerm {
			return err
		}
		return folder.Chmod(info.Mode() | fs.ModePerm)
	})
}

func grant(fd int, uid uint32) error {
	entries, err := readACL(fd)
	if err != nil {
		return err
	}
	user, mask := aclEntry{aclUser, 7, uid}, aclEntry{aclMask, 7, aclNoID}
	if slices.Contains(entries, user) && slices.Contains(entries, mask) {
		return nil
	}
	entries = slices.DeleteFunc(entries, func(e aclEntry) bool {
		return e.Tag == aclMask || (e.Tag == aclUser && e.ID == uid)
	})
	entries = append(entries, user, mask)
	slices.SortFunc(entries, func(a, b aclEntry) int { return cmp.Or(cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.ID, b.ID)) })
	raw, err := binary.Append(binary.LittleEndian.AppendUint32(nil, aclVersion), binary.LittleEndian, entries)
	if err != nil {
		return err
	}
	return unix.Fsetxattr(fd, aclAttribute, raw, 0)
}

func readACL(fd int) ([]aclEntry, error) {
	raw := make([]byte, aclMaxBytes)
	n, err := unix.Fgetxattr(fd, aclAttribute, raw)
	if errors.Is(err, unix.ENODATA) {
		return []aclEntry{{aclOwner, 7, aclNoID}, {aclGroup, 5, aclNoID}, {aclOther, 5, aclNoID}}, nil
	} else if err != nil {
		return nil, err
	}
	raw = raw[min(n, 4):n]
	entries := make([]aclEntry, len(raw)/binary.Size(aclEntry{}))
	_, err = binary.Decode(raw, binary.LittleEndian, entries)
	return entries, err
}
