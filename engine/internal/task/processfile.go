package task

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/loop/event"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

// ProcessFiles names each process outside the store, as a pid file does, so that a
// store that was deleted or put back from a backup cannot hide it. A file is written
// before its process starts and removed once the driver has forgotten it. None is
// synced, as no process outlives a power cut. The zero value keeps nothing.
type ProcessFiles struct {
	Dir string

	// Key keeps the digest of a definition from confirming a guessed secret.
	Key store.Key
}

// ProcessFile is what it takes to find a process, and to tell whether it is up to date.
type ProcessFile struct {
	ref
	Address loop.Address `json:"address"`
	BootID  string       `json:"boot_id"`
	Spec    string       `json:"spec"` // keyed

	AllocID string         `json:"alloc_id"`
	Ports   map[string]int `json:"ports,omitempty"`
}

func (f ProcessFiles) keyed(spec string) string {
	mac := hmac.New(sha256.New, f.Key[:])
	mac.Write([]byte("process file: " + spec))
	return hex.EncodeToString(mac.Sum(nil))
}

// put writes a process's file, unless it has one.
func (f ProcessFiles) put(def *Definition, p *process) error {
	path := filepath.Join(f.Dir, p.ID)
	if info, err := os.Stat(path); f.Dir == "" || (err == nil && info.Size() > 0) {
		return nil
	}
	t := def.Task
	text, err := json.Marshal(ProcessFile{p.ref, t.Address, p.BootID, f.keyed(p.Spec), t.Instance.AllocID, t.Instance.Ports})
	if err != nil {
		return err
	}
	if err = os.WriteFile(path, text, 0o600); errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(f.Dir, 0o700); err == nil {
			err = os.WriteFile(path, text, 0o600)
		}
	}
	return err
}

func (f ProcessFiles) remove(id string) error {
	if f.Dir == "" {
		return nil
	}
	if err := os.Remove(filepath.Join(f.Dir, id)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// others returns the files of this boot's processes, but for those that are known. It
// removes the rest: one that was cut short was never followed by a start.
func (f ProcessFiles) others(known map[string]bool, bootID string) ([]ProcessFile, error) {
	entries, err := os.ReadDir(f.Dir)
	if f.Dir == "" || errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var found []ProcessFile
	for _, e := range entries {
		if known[e.Name()] {
			continue
		}
		text, err := os.ReadFile(filepath.Join(f.Dir, e.Name()))
		if err != nil {
			return nil, err
		}
		var file ProcessFile
		if json.Unmarshal(text, &file) == nil && file.BootID == bootID {
			found = append(found, file)
		} else {
			_ = f.remove(e.Name()) // the disk may be read-only, and the file does no harm
		}
	}
	return found, err
}

// adopt makes a process that the store does not know the task's own, if there is one.
// What it was given is unknown, so it is owed every input.
func (n *node) adopt() bool {
	file, found := n.sup.takeUnrecorded(n.address)
	if !found {
		return false
	}
	proc := unknownProcess(file.ref)
	if proc.BootID, proc.Spec = file.BootID, file.Spec; n.def != nil && n.sup.ProcessFiles.keyed(n.def.digest()) == file.Spec {
		proc.Spec = n.def.digest()
	}
	if old := n.record.Process; old != nil {
		n.sup.forget(old.ID)
	}
	n.record, n.dirty = record{Run: n.env.Run, Process: proc}, true
	n.emit(event.Warning, "the store is older than the last start of "+n.label+"; taking over its process")
	return true
}

// Unrecorded lists the processes that have a file, and that the store does not know.
func (s *Supervisor) Unrecorded() []ProcessFile {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.unrecorded)
}

func (s *Supervisor) takeUnrecorded(address loop.Address) (ProcessFile, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.unrecorded, func(f ProcessFile) bool { return f.Address == address })
	if i < 0 {
		return ProcessFile{}, false
	}
	file := s.unrecorded[i]
	s.unrecorded = slices.Delete(s.unrecorded, i, i+1)
	return file, true
}
