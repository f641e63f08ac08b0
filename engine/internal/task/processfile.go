package task

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/jobspec"
)

// ProcessFiles names each process outside the store, as a pid file does, so that a
// store that was deleted or put back from a backup cannot hide it. A file is written
// before its process starts and removed once the driver has forgotten it. None is
// synced, as no process outlives a power cut. The zero value keeps nothing.
type ProcessFiles struct {
	Dir string

	Sealer *store.Sealer
}

// ProcessFile is what it takes to find a process, even if the key is lost too.
type ProcessFile struct {
	ref
	Address loop.Address `json:"address"`
	BootID  string       `json:"boot_id"`

	AllocID string         `json:"alloc_id"`
	Ports   map[string]int `json:"ports,omitempty"`

	// Sealed is the process's record as it was at the start.
	Sealed []byte `json:"sealed"`
}

// put writes a process's file, unless it has one.
func (f ProcessFiles) put(def *Definition, p *process) error {
	path := filepath.Join(f.Dir, p.ID)
	if info, err := os.Stat(path); f.Dir == "" || (err == nil && info.Size() > 0) {
		return nil
	}
	t := def.Task
	record, _ := json.Marshal(p) // both are plain data
	text, _ := json.Marshal(ProcessFile{p.ref, t.Address, p.BootID, t.Instance.AllocID, t.Instance.Ports, f.Sealer.Seal(p.ID, record)})
	err := os.WriteFile(path, text, 0o600)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(f.Dir, 0o700); err == nil {
			err = os.WriteFile(path, text, 0o600)
		}
	}
	return err
}

// process returns the record in a file. Without the key that sealed it, the process is
// taken to be of another definition.
func (f ProcessFiles) process(file ProcessFile) *process {
	p := unknownProcess(file.ref)
	p.BootID, p.Spec = file.BootID, "unknown"
	if record, err := f.Sealer.Open(file.ID, file.Sealed); err == nil {
		_ = json.Unmarshal(record, p) // it was sealed as it was encoded
	}
	return p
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

// Tasks lists the tasks that have a file, whether or not its process still runs.
func (f ProcessFiles) Tasks() (tasks []loop.Address, _ error) {
	entries, err := os.ReadDir(f.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		text, err := os.ReadFile(filepath.Join(f.Dir, e.Name()))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if file := new(ProcessFile); json.Unmarshal(text, file) == nil {
			tasks = append(tasks, file.Address)
		}
	}
	return tasks, err
}

// precededAdopted reports whether the task is a prestart task that must have run to its
// end already, as the store had lost a main task of its instance that runs.
func (n *node) precededAdopted() bool {
	if n.def == nil || n.def.longLived() || n.def.Task.Spec.Lifecycle.Hook != jobspec.Prestart {
		return false
	}
	return slices.ContainsFunc(n.def.Task.Group.Tasks, func(other *jobspec.Task) bool {
		return other.Lifecycle.Hook == jobspec.Main && n.sup.runsUnrecorded[n.address.TaskNamed(other.Name)]
	})
}

// Unrecorded lists the processes that have a file, and that the store does not know.
func (s *Supervisor) Unrecorded() []ProcessFile {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.unrecorded)
}

func (s *Supervisor) takeUnrecorded(address loop.Address) *process {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.unrecorded, func(f ProcessFile) bool { return f.Address == address })
	if i < 0 {
		return nil
	}
	file := s.unrecorded[i]
	s.unrecorded = slices.Delete(s.unrecorded, i, i+1)
	return s.ProcessFiles.process(file)
}
