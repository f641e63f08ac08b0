package taskdir

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/reconcile/reconcile/plugins/driver"
)

const (
	// openMode is that of a Private file where something else keeps strangers out,
	// or where a live process may count on it.
	openMode fs.FileMode = 0o644

	groupReads  fs.FileMode = 0o040
	othersRead  fs.FileMode = 0o004
	ownerReads  fs.FileMode = 0o400
	readOrEnter fs.FileMode = 0o500
)

var errNoACL = errors.New("its file system has no access control lists, which it takes to let in several users and no others; " +
	"turn them on, move the data directory, or give the group's tasks one user")

// placed is a file with the access that it is to have on disk.
type placed struct {
	File
	readers guests
}

// opened returns the mode of a Private file that is open to all. A program stays one.
func (f File) opened() fs.FileMode {
	if f.Mode&0o100 != 0 {
		return openMode | 0o111
	}
	return openMode
}

// place works out a file's access from what its resource asks for and who runs the task.
func (d Dir) place(s standing, f File) placed {
	p, self := placed{File: f}, d.member(f.Owner)
	shared := d.isShared(f.Path)
	if s.gated && !shared {
		// Only the container gets here, and its processes may have several users.
		if f.Private {
			p.Mode, p.Private = f.opened(), false
		}
		if s.Anyone {
			p.Mode |= f.Mode&readOrEnter>>3 | f.Mode&readOrEnter>>6
		}
		p.Owner = s.ownerFor(f.Owner)
		return p
	}

	unadmitted := !s.admitted
	switch {
	case f.Private && shared:
		var neighbour bool
		p.readers, neighbour = d.neighbours(f.Owner)
		unadmitted = unadmitted || neighbour
	case f.Private && !self.container:
		p.readers.add(self.owner)
	case shared && s.InGroup && f.Mode&(ownerReads|othersRead) == ownerReads && f.Owner == self.owner:
		p.readers.containers = true
	}
	if f.Private && ((unadmitted && d.isOpen(f.Path)) || (self.container && s.exists && !s.admitted && !s.gated)) {
		f.Mode, f.Private = f.opened(), false
		return placed{File: f}
	}
	if p.readers.containers && self.container && f.Owner == self.owner {
		p.Owner = Engine
	}
	p.readers.users = slices.DeleteFunc(p.readers.users, func(uid int) bool { return uid == p.Owner.UID })
	return p
}

func (d Dir) placeAll(s standing, files []File) []placed {
	all := make([]placed, len(files))
	for i, f := range files {
		all[i] = d.place(s, f)
	}
	return all
}

func (d Dir) isShared(rel string) bool {
	top, _ := d.split(rel)
	return top != d.Path
}

// FollowsNeighbours reports whether the access of any of the files depends on the group's other tasks.
func (d Dir) FollowsNeighbours(files Files) bool {
	return slices.ContainsFunc(files.List, func(f File) bool { return f.Private && d.isShared(f.Path) })
}

// isOpen reports whether there is a file at rel that every user may read.
func (d Dir) isOpen(rel string) bool {
	folder, err := d.openFolder(path.Dir(rel))
	if err != nil {
		return false
	}
	defer folder.Close()
	info, err := folder.Lstat(path.Base(rel))
	return err == nil && info.Mode() == openMode
}

// likeness is how far a file on disk is from what it should be.
type likeness int

const (
	otherContent likeness = iota
	otherAccess
	otherReaders // as when a task has joined the group
	same
)

// compare holds the file in folder against p.
func compare(folder *os.Root, p placed) likeness {
	file, info, err := openRegular(folder, path.Base(p.Path))
	if err != nil {
		return otherContent
	}
	defer file.Close()
	return compareOpen(file, info, p)
}

func compareOpen(file *os.File, info fs.FileInfo, p placed) likeness {
	if info.Size() != int64(len(p.Data)) {
		return otherContent
	}
	data := make([]byte, len(p.Data))
	if _, err := io.ReadFull(file, data); err != nil || !bytes.Equal(data, p.Data) {
		return otherContent
	}
	switch {
	case p.fits(file, info):
		return same
	case p.Private && ownedBy(info, p.Owner) && info.Mode()&modeBits&^groupReads == p.Mode&^groupReads:
		return otherReaders
	}
	return otherAccess
}

// listed reports whether the file's access control list is the engine's to set.
func (p placed) listed() bool { return !p.readers.none() || (p.Private && p.Mode&groupReads != 0) }

// fits reports whether an open file has p's access.
func (p placed) fits(file *os.File, info fs.FileInfo) bool {
	if !p.listed() {
		return hasAccess(info, p.File)
	}
	listed, err := hasReaders(file, p.Mode, p.readers)
	if errors.Is(err, errNoACL) {
		plain, err := p.withoutACL()
		return err == nil && hasAccess(info, plain)
	}
	return listed && hasAccess(info, File{Owner: p.Owner, Mode: p.Mode | groupReads})
}

// apply gives an open file p's access.
func (p placed) apply(file *os.File) error {
	if err := setAccess(file, p.Owner, p.Mode&modeBits); err != nil || !p.listed() {
		return err
	}
	if err := setReaders(file, p.Mode, p.readers); !errors.Is(err, errNoACL) {
		return err
	}
	plain, err := p.withoutACL()
	if err != nil {
		return err
	}
	return setAccess(file, plain.Owner, plain.Mode&modeBits)
}

func (p placed) withoutACL() (File, error) {
	owner, grouped, err := p.readers.asOwner(p.Owner)
	if p.Owner = owner; grouped {
		p.Mode |= groupReads
	}
	return p.File, err
}

// asOwner lets guests in by owner and group alone, and reports whether that takes the group.
// Root needs no leave, so its place is free for one user.
func (g guests) asOwner(owner Owner) (_ Owner, grouped bool, err error) {
	if len(g.users) > 1 || (len(g.users) == 1 && isGuest(owner)) {
		return owner, false, errNoACL
	}
	if len(g.users) == 1 {
		owner.UID = g.users[0]
	}
	if grouped = g.containers && os.Geteuid() == 0; grouped {
		owner.GID = driver.AllocGroup
	}
	return owner, grouped, nil
}

func hasAccess(info fs.FileInfo, f File) bool {
	return info.Mode()&modeBits == f.Mode&modeBits && ownedBy(info, f.Owner)
}
