package taskdir

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
)

// In a Folder, the two links and the versions are ours, and so are links into dataLink.
// Anything else there is left alone.
const (
	reservedPrefix = ".."
	dataLink       = reservedPrefix + "data"
	asideLink      = reservedPrefix + "link"
	versionPrefix  = reservedPrefix + "v"
)

func newVersionName() string { return versionPrefix + rand.Text()[:12] }

func isVersionName(name string) bool {
	const base32 = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"
	random, ok := strings.CutPrefix(name, versionPrefix)
	return ok && random != "" && strings.Trim(random, base32) == ""
}

func putFolder(d Dir, s standing, rel string, files []placed) (wrote bool, err error) {
	folder, err := d.makePath(s, rel, files[0].Owner)
	if err != nil {
		return false, err
	}
	defer folder.Close()
	return switchFolder(folder, files)
}

// switchFolder makes the files of folder match files, all at once.
func switchFolder(folder *os.Root, files []placed) (wrote bool, err error) {
	version, wrong := currentVersion(folder, files), unlinked(folder, files)
	if version == "" {
		version = newVersionName()
		if err = writeVersion(folder, version, files); err == nil {
			// New names dangle until the switch, so that they appear with it.
			wrong = slices.DeleteFunc(wrong, func(name string) bool {
				return folder.Symlink(dataLink+"/"+name, name) == nil
			})
			err = relink(folder, version, dataLink)
		}
		if err != nil {
			_ = folder.RemoveAll(version)
			return false, err
		}
		wrote = true
	}
	for _, name := range wrong {
		if err := relink(folder, dataLink+"/"+name, name); err != nil {
			return wrote, err
		}
		wrote = true
	}
	if wrote {
		if err := syncFolder(folder); err != nil {
			return true, err
		}
	}
	return wrote, sweep(folder, func(name string) bool {
		return name == dataLink || name == version || lists(files, name)
	})
}

func lists(files []placed, name string) bool {
	return slices.ContainsFunc(files, func(f placed) bool { return path.Base(f.Path) == name })
}

// openVersion opens the version that is in use.
func openVersion(folder *os.Root) (string, *os.Root, error) {
	name, err := folder.Readlink(dataLink)
	if err != nil || !isVersionName(name) {
		return "", nil, fs.ErrNotExist
	}
	version, err := enter(folder, name)
	return name, version, err
}

// currentVersion returns the name of the version in use if it holds exactly files, or "".
func currentVersion(folder *os.Root, files []placed) string {
	name, version, err := openVersion(folder)
	if err != nil {
		return ""
	}
	defer version.Close()
	if slices.ContainsFunc(files, func(f placed) bool { return compare(version, f) != same }) {
		return ""
	}
	if names, err := listFolder(version); err != nil || len(names) != len(files) {
		return ""
	}
	return name
}

// unlinked returns the names of the files that lack their link.
func unlinked(folder *os.Root, files []placed) (names []string) {
	for _, f := range files {
		if name := path.Base(f.Path); !linked(folder, name) {
			names = append(names, name)
		}
	}
	return names
}

func linked(folder *os.Root, name string) bool {
	target, err := folder.Readlink(name)
	return err == nil && target == dataLink+"/"+name
}

func writeVersion(folder *os.Root, name string, files []placed) (err error) {
	version, err := makeFolder(folder, name, files[0].Owner, folderMode)
	if err != nil {
		return err
	}
	defer version.Close()

	// With all of them on their way to the disk, one journal commit serves every sync.
	var written []*os.File
	defer func() {
		for _, file := range written {
			err = errors.Join(err, file.Close())
		}
	}()
	for _, f := range files {
		file, err := writeNew(version, path.Base(f.Path), f)
		if err != nil {
			return err
		}
		written = append(written, file)
		startWriteback(file)
	}
	for _, file := range written {
		if err := file.Sync(); err != nil {
			return err
		}
	}
	return syncFolder(version)
}

// relink makes name a link to target, in one step.
func relink(folder *os.Root, target, name string) error {
	if err := discard(folder, asideLink); err != nil {
		return err
	}
	if err := folder.Symlink(target, asideLink); err != nil {
		return err
	}
	return replace(folder, asideLink, name)
}

// sweep removes what is ours in a Folder and is not to be kept.
func sweep(folder *os.Root, keep func(name string) bool) error {
	names, err := listFolder(folder)
	for _, name := range names {
		if !keep(name) && (name == dataLink || name == asideLink || isVersionName(name) || linked(folder, name)) {
			err = errors.Join(err, folder.RemoveAll(name))
		}
	}
	return err
}

// removeFromFolder removes some files of a Folder, and the Folder with its last one.
func removeFromFolder(d Dir, f Files) error {
	folder, err := d.openFolder(f.Folder)
	if absent(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer folder.Close()

	current, left, err := removeFromVersion(folder, f.List)
	if err != nil {
		return err
	}
	err = sweep(folder, func(name string) bool {
		return len(left) > 0 && (name == dataLink || name == current || slices.Contains(left, name))
	})
	if err = errors.Join(err, syncFolder(folder)); err != nil || isLayout(f.Folder) {
		return err
	}
	if parent, err := d.openFolder(path.Dir(f.Folder)); err == nil {
		// This fails, as it should, unless the folder is empty.
		_ = parent.Remove(path.Base(f.Folder))
		parent.Close()
	}
	return nil
}

// removeFromVersion returns the name of the version in use and what is left in it.
func removeFromVersion(folder *os.Root, files []File) (name string, left []string, err error) {
	name, version, err := openVersion(folder)
	if absent(err) {
		return "", nil, nil
	} else if err != nil {
		return "", nil, err
	}
	defer version.Close()
	for _, f := range files {
		if err := discard(version, path.Base(f.Path)); err != nil {
			return "", nil, err
		}
	}
	if left, err = listFolder(version); err == nil && len(left) > 0 {
		err = syncFolder(version)
	}
	return name, left, err
}
