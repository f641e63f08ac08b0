package taskdir

import (
	"encoding/json"
	"errors"
	"hash/crc32"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"sync"
)

// gateMode is that of a container's task directory. The daemon mounts the folders
// inside it, so the container never passes this one, and no user of the host can.
const gateMode fs.FileMode = 0o700

// Process is what is known of a task's process just before it starts.
type Process struct {
	// Owner is the task's, as for Create.
	Owner Owner

	// Resolved says that it is a container whose driver has found its User, and gives
	// it [driver.AllocGroup]. User is [Engine] if the host knows it by another number.
	Resolved bool
	User     Owner
}

// admission is whom a task's directories were last handed to. Its JSON form is
// stored beside the task directory, where no task can write.
type admission struct {
	Container bool  `json:"container,omitempty"`
	User      Owner `json:"user"`               // has the files that name no owner
	Anyone    bool  `json:"anyone,omitempty"`   // files cannot be given to the container's user
	InGroup   bool  `json:"in_group,omitempty"` // the container has driver.AllocGroup
}

func (p Process) admission(container bool) admission {
	a := admission{Container: container, User: Engine, InGroup: container && p.Resolved}
	switch uid := p.User.UID; {
	case !a.InGroup || uid == 0 || uid == os.Geteuid():
	case uid > 0 && os.Geteuid() == 0:
		a.User = p.User
	default:
		a.Anyone = true
	}
	return a
}

// standing is the state of a task directory.
type standing struct {
	admission
	admitted bool
	exists   bool // known for a container only
	gated    bool
}

func (d Dir) admissionFile() string {
	return filepath.Join(filepath.Dir(d.Path), asideName(d.name())+"-admitted")
}

func (d Dir) standing() standing {
	s := standing{admission: admission{User: Engine}}
	if raw, err := os.ReadFile(d.admissionFile()); err == nil {
		s.admitted = json.Unmarshal(raw, &s.admission) == nil
	}
	if !d.member(Engine).container {
		return s
	}
	info, err := os.Lstat(d.Path)
	s.exists = err == nil
	// One that is missing is made as a gate.
	s.gated = errors.Is(err, fs.ErrNotExist) || (s.exists && hasAccess(info, File{Owner: Engine, Mode: gateMode}))
	if s.gated && !s.Container {
		// Its user is not known yet, and a verify command may already run as that.
		s.admission = admission{Container: true, User: Engine, Anyone: true, InGroup: true}
	}
	return s
}

// standingFor spares the look at the disk where that decides nothing.
func (d Dir) standingFor(files []File) standing {
	for _, f := range files {
		if d.varies(f) {
			return d.standing()
		}
	}
	return standing{}
}

// varies reports whether a file's access depends on the task's standing.
func (d Dir) varies(f File) bool { return f.Private || d.member(Engine).container }

func (s standing) ownerFor(owner Owner) Owner {
	if !s.gated || owner.UID >= 0 {
		return owner
	}
	if owner.UID = s.User.UID; owner.GID < 0 {
		owner.GID = s.User.GID
	}
	return owner
}

// handovers keep a task's writers from seeing its files halfway through Admit.
var handovers [1024]sync.RWMutex

func (d Dir) handover() *sync.RWMutex {
	return &handovers[crc32.ChecksumIEEE([]byte(d.Path))%uint32(len(handovers))]
}

func (disk) Admit(d Dir, p Process, files []Files) error {
	if err := errors.Join(writable(), d.check()); err != nil {
		return err
	}
	d.handover().Lock()
	defer d.handover().Unlock()

	if err := create(d, p.Owner, false); err != nil {
		return err
	}
	if err := d.moveSecrets(); err != nil {
		return failed("move", d.Abs(secretsName), err)
	}
	before, next := d.standing(), p.admission(d.member(p.Owner).container)
	after := standing{admission: next, admitted: true, exists: true, gated: next.Container}
	// The gate closes before anything behind it opens, and opens after all that has closed.
	if next.Container && !before.gated {
		if err := d.resetFolder(".", Engine, gateMode); err != nil {
			return err
		}
	}
	record := func() error {
		if before.admitted && before.admission == next && before.gated == after.gated {
			return nil
		}
		return d.handOver(before, after, p.Owner)
	}
	if next.Container {
		// Its place among the readers of the shared folder follows from the record.
		if err := record(); err != nil {
			return err
		}
	}
	for _, f := range files {
		if err := d.refit(after, f); err != nil {
			return err
		}
	}
	if err := d.refitTree(after); err != nil {
		return err
	}
	if !next.Container {
		if err := record(); err != nil {
			return err
		}
	}
	return d.shareAlloc(p.Owner, true)
}

// handOver gives the task's own folders to its next process, and records that.
func (d Dir) handOver(before, after standing, owner Owner) error {
	if before.Container || after.Container {
		for _, rel := range ownFolders {
			if err := d.resetFolder(rel, after.ownerFor(owner), after.modeOf(rel)); err != nil {
				return err
			}
		}
	}
	if before.Container && !after.Container {
		if err := d.resetFolder(".", owner, layout["."]); err != nil {
			return err
		}
	}
	raw, err := json.Marshal(after.admission)
	if err != nil {
		return err
	}
	// One that is cut short reads as none, which opens no file.
	return os.WriteFile(d.admissionFile(), raw, 0o600)
}

// modeOf returns the mode of one of the task's own folders.
func (s standing) modeOf(rel string) fs.FileMode {
	if s.gated && s.Anyone {
		return fs.ModePerm
	}
	return layout[rel]
}

func (d Dir) resetFolder(rel string, owner Owner, mode fs.FileMode) error {
	folder, err := d.openFolder(rel)
	if err == nil {
		defer folder.Close()
		err = withFolder(folder, func(f *os.File) error { return setAccess(f, owner.orEngine(), mode) })
	}
	if err == nil && rel == "." && d.holder() != "" {
		err = os.Chmod(d.holder(), holderMode(mode == gateMode))
	}
	return failed("hand over", d.Abs(rel), err)
}

// refit changes the access of files where they lie. It writes no content, as their
// resource may have newer than the caller has.
func (d Dir) refit(s standing, f Files) error {
	if err := f.check(d); err != nil {
		return err
	}
	for _, file := range f.List {
		if !d.varies(file) {
			continue
		}
		// What is missing is for its resource to put back.
		if err := d.refitFile(s, f.Folder != "", file); err != nil && !absent(err) && !errors.Is(err, errNotRegular) {
			return failed("hand over", d.Abs(file.Path), err)
		}
	}
	return nil
}

func (d Dir) refitFile(s standing, versioned bool, f File) error {
	p := d.place(s, f)
	if s.gated && !d.isShared(f.Path) {
		if err := d.claimParents(p); err != nil {
			return err
		}
	}
	folder, err := d.openFolder(path.Dir(f.Path))
	if err != nil {
		return err
	}
	defer folder.Close()
	if versioned {
		if _, folder, err = openVersion(folder); err != nil {
			return err
		}
		defer folder.Close()
	}
	file, info, err := openRegular(folder, path.Base(f.Path))
	if err != nil {
		return err
	}
	defer file.Close()
	switch compareOpen(file, info, p) {
	case same:
		return nil
	case otherContent:
		// It could be any file, linked here by a task, and so is given to no one. This
		// changes nothing, but has its resource look at it again.
		_ = file.Chown(-1, -1)
		return nil
	default:
		p.Owner = p.Owner.orEngine()
		return p.apply(file)
	}
}

// claimParents gives a container's user the folders that the engine made for one of its files.
func (d Dir) claimParents(p placed) error {
	for rel := path.Dir(p.Path); !isLayout(rel) && isGuest(p.Owner); rel = path.Dir(rel) {
		folder, err := d.openFolder(rel)
		if err != nil {
			return err
		}
		if info, statErr := folder.Stat("."); statErr == nil && ownedBy(info, Engine) {
			err = withFolder(folder, func(f *os.File) error { return f.Chown(p.Owner.UID, p.Owner.GID) })
		}
		if err = errors.Join(err, folder.Close()); err != nil {
			return err
		}
	}
	return nil
}
