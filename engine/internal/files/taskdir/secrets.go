package taskdir

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// A task's secrets/ can be kept away from the data directory, in a holder:
//
//	DATA/alloc/JOB/GROUP.INDEX/.reconcile-HASH-secrets -> ROOT/HASH
//	DATA/alloc/JOB/GROUP.INDEX/TASK/secrets            -> ROOT/HASH/secrets
//	ROOT/HASH/record                                   -> the first of these
//
// The first link is the record. The second is for the task, which can replace it, so
// nothing here follows it. A sandbox or a container is tied to the folder that it started
// with, so the folder moves only in Admit.

const backLink = "record"

// placingSecrets has the writers of a task take turns to mend its holder and links.
var placingSecrets sync.Mutex

// OpenSecretsRoot returns the [Dir.SecretsRoot] for a folder that the operator gives, and
// whether that is kept in memory.
func OpenSecretsRoot(given string) (root string, inMemory bool, err error) {
	if given, err = filepath.Abs(given); err != nil {
		return "", false, err
	}
	// The folder may be one that all users share, such as /dev/shm.
	root = filepath.Join(given, fmt.Sprintf("reconcile-%d", os.Geteuid()))
	if err := errors.Join(writable(), makeSecretsRoot(root)); err != nil {
		return "", false, fmt.Errorf("the folder for secrets: %w", err)
	}
	return root, isInMemory(root), nil
}

func makeSecretsRoot(root string) error {
	if err := makeParents(root); err != nil {
		return err
	}
	info, err := os.Stat(filepath.Dir(root))
	switch {
	case err != nil:
		return err
	case info.Mode()&0o022 != 0 && info.Mode()&fs.ModeSticky == 0, !ownedBy(info, Engine) && ownerOf(info).UID != 0:
		return fmt.Errorf("other users can replace what is in %s", filepath.Dir(root))
	case !isOurs(root):
		return fmt.Errorf("%s is not a folder of this user", root)
	}
	return nil
}

func isOurs(dir string) bool {
	info, err := os.Lstat(dir)
	return err == nil && info.IsDir() && ownedBy(info, Engine)
}

func inSecrets(rel string) bool { return rel == secretsName || strings.HasPrefix(rel, secretsName+"/") }

func (d Dir) secretsRecord() string {
	return filepath.Join(filepath.Dir(d.Path), asideName(d.name())+"-secrets")
}

// recordedHolder returns "" if secrets/ is in the task directory.
func (d Dir) recordedHolder() string {
	holder, _ := os.Readlink(d.secretsRecord())
	return holder
}

// holder is recordedHolder, unless that is gone, as after a reboot, or is another task's.
func (d Dir) holder() string {
	if holder := d.recordedHolder(); holder != "" && isOurs(filepath.Dir(holder)) && isOurs(holder) && !d.isCopy(holder) {
		return holder
	}
	return ""
}

// isCopy reports whether the task's record came with a copy of a data directory, whose original
// still has the holder. A data directory that was moved, or has a second name, is no copy.
func (d Dir) isCopy(holder string) bool {
	first, _ := os.Readlink(filepath.Join(holder, backLink))
	if first == d.secretsRecord() {
		return false
	}
	held, _ := os.Readlink(first)
	return held == holder && !Holds(filepath.Dir(first), filepath.Dir(d.Path))
}

func (d Dir) wantedHolder() string {
	if d.SecretsRoot == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(d.Path))
	return filepath.Join(d.SecretsRoot, fmt.Sprintf("%x", sum[:12]))
}

// locate is [Dir.split] for the disk, where secrets/ may be in a holder.
func (d Dir) locate(rel string) (top, rest string) {
	if inSecrets(rel) {
		if holder := d.holder(); holder != "" {
			return holder, rel
		}
	}
	return d.split(rel)
}

func (disk) Secrets(d Dir) string {
	if holder := d.holder(); holder != "" {
		return filepath.Join(holder, secretsName)
	}
	return ""
}

// DropSecrets keeps the record, so that a task which comes back puts nothing on the disk.
func (disk) DropSecrets(d Dir) error {
	if holder := d.holder(); holder != "" {
		return Destroy(holder)
	}
	return nil
}

// secretsAreAstray reports whether the task has lost its holder, or its link to that.
func (d Dir) secretsAreAstray() bool {
	holder := d.recordedHolder()
	return holder != "" && (d.holder() == "" || !d.linksTo(holder))
}

func (d Dir) linksTo(holder string) bool {
	target, _ := os.Readlink(d.Abs(secretsName))
	return target == filepath.Join(holder, secretsName)
}

func holderMode(gated bool) fs.FileMode {
	if gated {
		return gateMode
	}
	return parentMode
}

// ensureHolder returns the task's holder, if it is to have one. It chooses a place only
// for a new task, or one whose holder is gone: no process is tied to the old place then.
func (d Dir) ensureHolder(gated bool) (string, error) {
	if d.SecretsRoot == "" && d.recordedHolder() == "" {
		return "", nil
	}
	placingSecrets.Lock()
	defer placingSecrets.Unlock()
	if holder := d.holder(); holder != "" {
		return holder, nil
	}
	if _, err := os.Lstat(d.Path); err == nil && d.recordedHolder() == "" {
		return "", nil
	}
	holder := d.wantedHolder()
	if holder != "" {
		if err := d.makeHolder(holder, gated); err != nil {
			return "", err
		}
	}
	return holder, d.recordHolder(holder)
}

// makeHolder makes an empty one, in place of any that a crash has left.
func (d Dir) makeHolder(holder string, gated bool) error {
	err := makeSecretsRoot(filepath.Dir(holder))
	if err == nil {
		err = removeHolder(holder)
	}
	if err == nil {
		err = os.Mkdir(holder, gateMode)
	}
	if err == nil {
		err = os.Symlink(d.secretsRecord(), filepath.Join(holder, backLink))
	}
	if err == nil {
		err = os.Chmod(holder, holderMode(gated))
	}
	if err != nil {
		return fmt.Errorf("its secrets cannot be kept in %s: %w", filepath.Dir(holder), cause(err))
	}
	return nil
}

// removeHolder spares a new task the cost of [Destroy], which reads the table of mounts.
func removeHolder(holder string) error {
	if _, err := os.Lstat(holder); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return Destroy(holder)
}

func (d Dir) recordHolder(holder string) error {
	record := d.secretsRecord()
	if holder == "" {
		return os.Remove(record)
	}
	if err := errors.Join(os.RemoveAll(record+"-new"), os.Symlink(holder, record+"-new")); err != nil {
		return err
	}
	return os.Rename(record+"-new", record)
}

// linkSecrets gives the task its link, in place of whatever is there.
func (d Dir) linkSecrets(task *os.Root, holder string) error {
	placingSecrets.Lock()
	defer placingSecrets.Unlock()
	if d.linksTo(holder) {
		return nil
	}
	if err := discardSecrets(task); err != nil {
		return err
	}
	return task.Symlink(filepath.Join(holder, secretsName), secretsName)
}

// discardSecrets removes secrets/ from a task directory, even if the task has made folders in it read-only.
func discardSecrets(task *os.Root) error {
	openUp(task, secretsName)
	return discard(task, secretsName)
}

// moveSecrets puts secrets/ where it is wanted, with all that is in it. Until the record
// changes, the old folder is whole and is the one that counts.
func (d Dir) moveSecrets() error {
	from, to := d.holder(), d.wantedHolder()
	if from == to {
		return nil
	}
	task, err := openTop(d.Path)
	if err != nil {
		return err
	}
	defer task.Close()
	old, err := d.openFolder(secretsName)
	if err != nil {
		return err
	}
	defer old.Close()

	parent := task
	if to == "" {
		err = discardSecrets(task)
	} else if err = d.makeHolder(to, d.standing().Container); err == nil {
		if parent, err = openTop(to); err == nil {
			defer parent.Close()
		}
	}
	if err == nil {
		err = copyFolder(old, parent, secretsName)
	}
	if err == nil {
		err = d.recordHolder(to)
	}
	if err != nil {
		if to != "" && isOurs(d.SecretsRoot) {
			_ = removeHolder(to) // the next try does so too
		}
		return err
	}
	if to != "" {
		err = d.linkSecrets(task, to)
	}
	if from != "" {
		err = errors.Join(err, removeHolder(from))
	}
	return err
}

// copyFolder copies folders, regular files and links, with their owners and modes.
func copyFolder(from, parent *os.Root, name string) error {
	info, err := from.Stat(".")
	if err != nil {
		return err
	}
	to, err := makeFolder(parent, name, Engine, gateMode)
	if err != nil {
		return err
	}
	defer to.Close()
	names, err := listFolder(from)
	for _, name := range names {
		if err == nil {
			err = copyEntry(from, to, name)
		}
	}
	if err != nil {
		return err
	}
	return withFolder(to, func(f *os.File) error { return takeAfter(f, info) })
}

func copyEntry(from, to *os.Root, name string) error {
	info, err := from.Lstat(name)
	switch {
	case err != nil:
		return err
	case info.IsDir():
		inner, err := enter(from, name)
		if err != nil {
			return err
		}
		defer inner.Close()
		return copyFolder(inner, to, name)
	case info.Mode().Type() == fs.ModeSymlink:
		target, err := from.Readlink(name)
		if err != nil {
			return err
		}
		return to.Symlink(target, name)
	case !info.Mode().IsRegular():
		return nil // whoever serves a socket or a FIFO makes it again
	}
	source, info, err := openRegular(from, name)
	if err != nil {
		return err
	}
	defer source.Close()
	file, err := to.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if _, err = io.Copy(file, source); err == nil {
		err = errors.Join(takeAfter(file, info), file.Sync())
	}
	return errors.Join(err, file.Close())
}

func takeAfter(file *os.File, like fs.FileInfo) error {
	owner := Engine
	if os.Geteuid() == 0 {
		owner = ownerOf(like)
	}
	return setAccess(file, owner, like.Mode()&modeBits)
}
