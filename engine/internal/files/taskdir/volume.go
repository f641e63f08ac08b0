package taskdir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
)

// volumeMode lets every task that mounts a new volume write to it. Nobody else reaches
// it, as the folder of volumes is closed.
const volumeMode = 0o777

// makingVolume keeps one start's rename from replacing the empty volume that another's has just mounted.
var makingVolume sync.Mutex

func (disk) MakeVolume(path string, owner Owner) error {
	makingVolume.Lock()
	defer makingVolume.Unlock()
	if err := makeVolume(path, owner); err != nil {
		return fmt.Errorf("making a volume: %w", err)
	}
	return nil
}

func makeVolume(path string, owner Owner) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = createVolume(path); err == nil {
			info, err = os.Lstat(path)
		}
	}
	if err != nil || os.Geteuid() != 0 || info.Mode() != fs.ModeDir|volumeMode || ownerOf(info).UID != 0 {
		return err
	}
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	defer folder.Close()
	if _, err := folder.Readdirnames(1); !errors.Is(err, io.EOF) {
		return err
	}
	// Databases want to own their folder.
	return folder.Chown(owner.UID, owner.GID)
}

// createVolume leaves no folder of another mode at path, even after a crash.
func createVolume(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	aside, err := os.MkdirTemp(filepath.Dir(path), ".new")
	if err != nil {
		return err
	}
	if err = os.Chmod(aside, volumeMode); err == nil {
		err = os.Rename(aside, path)
	}
	if err != nil {
		_ = os.Remove(aside)
	}
	return err
}
