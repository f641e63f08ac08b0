package graph

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/zclconf/go-cty/cty"

	"github.com/reconcile/reconcile/engine/internal/state/store"
	"github.com/reconcile/reconcile/jobspec"
)

// The store keeps the job files that were last applied, so that a task which an edit takes
// out can still be compiled. A file is written once, and read only when a task leaves.
const (
	appliedKey = "applied"

	// jobFilePrefix is where the store keeps a [jobspec.Source], by a number.
	jobFilePrefix = "jobfile/"
)

type appliedRecord struct {
	// Files gives the number of each job's file, by the job's name, and Numbers by the file's digest.
	Files   map[string]int `json:"files,omitempty"`
	Numbers map[string]int `json:"numbers,omitempty"`

	// Drivers is by name. The files may no longer name the driver of a leaving task.
	Drivers map[string]savedDriver `json:"drivers,omitempty"`
}

// savedDriver is as much of a [DriverInfo] as it takes to compile a valid task.
type savedDriver struct {
	Container   bool   `json:"container,omitempty"`
	Confined    bool   `json:"confined,omitempty"`
	SecretsDir  bool   `json:"secrets_dir,omitempty"`
	DefaultUser string `json:"default_user,omitempty"`
	Options     string `json:"options,omitempty"` // their type, as cty encodes it
}

func jobFileKey(number int) string { return jobFilePrefix + strconv.Itoa(number) }

// jobFiles is the stored job files, as one compile finds and leaves them.
type jobFiles struct {
	store      *store.Store
	last, next appliedRecord
	restored   map[int][]*jobspec.Job
}

func loadJobFiles(s *store.Store) (*jobFiles, error) {
	f := &jobFiles{store: s, restored: map[int][]*jobspec.Job{}}
	_, err := s.Get(appliedKey, &f.last)
	if errors.Is(err, store.ErrDamaged) {
		f.last, err = appliedRecord{}, nil // as in a store that never had it
	}
	return f, err
}

// update returns the writes that make jobs the last applied, and the files that no job then has.
func (f *jobFiles) update(jobs Jobs, inScope func(job string) bool) (writes []store.Write, unused []int, err error) {
	keys, err := f.store.Keys(jobFilePrefix)
	if err != nil {
		return nil, nil, err
	}
	stored, highest := map[int]bool{}, 0
	for _, key := range keys {
		if number, err := strconv.Atoi(key[len(jobFilePrefix):]); err == nil {
			stored[number], highest = true, max(highest, number)
		}
	}
	for _, number := range f.last.Files {
		highest = max(highest, number) // it may be lost
	}
	f.next = appliedRecord{Files: map[string]int{}, Numbers: map[string]int{}, Drivers: map[string]savedDriver{}}
	maps.Copy(f.next.Drivers, f.last.Drivers)
	for name, info := range jobs.Drivers {
		var options []byte
		if info.Schema.Type != cty.NilType {
			options, _ = info.Schema.Type.MarshalJSON() // only a capsule type fails
		}
		f.next.Drivers[name] = savedDriver{info.Capabilities.Container, info.Confined, info.Capabilities.SecretsDir, info.DefaultUser, string(options)}
	}
	for job, number := range f.last.Files {
		if !inScope(job) {
			f.next.Files[job] = number
		}
	}
	numbers := map[*jobspec.Source]int{}
	for _, job := range jobs.List {
		if numbers[job.Source] == 0 {
			encoded := job.Source.Encode()
			digest := f.store.Digest("job file", encoded)
			number := f.last.Numbers[digest]
			if !stored[number] {
				highest++
				number, writes = highest, append(writes, store.Write{Key: jobFileKey(highest), Record: json.RawMessage(encoded)})
			}
			numbers[job.Source], f.next.Numbers[digest] = number, number
		}
		f.next.Files[job.Name] = numbers[job.Source]
	}
	if !maps.Equal(f.last.Files, f.next.Files) || !maps.Equal(f.last.Drivers, f.next.Drivers) {
		writes = append(writes, store.Write{Key: appliedKey, Record: f.next})
	}
	for _, number := range f.next.Files {
		delete(stored, number)
	}
	return writes, slices.Sorted(maps.Keys(stored)), nil
}

// job returns a job as one of the files has it.
func (f *jobFiles) job(number int, name string) (*jobspec.Job, error) {
	if f.restored[number] == nil {
		var encoded json.RawMessage
		if found, err := f.store.Get(jobFileKey(number), &encoded); err != nil {
			return nil, err
		} else if !found {
			return nil, errors.New("the store has lost its job file")
		}
		jobs, err := jobspec.Restore(encoded)
		if err != nil {
			return nil, err
		}
		f.restored[number] = jobs
	}
	i := slices.IndexFunc(f.restored[number], func(job *jobspec.Job) bool { return job.Name == name })
	if i < 0 {
		return nil, fmt.Errorf("the stored job file has no job %q", name)
	}
	return f.restored[number][i], nil
}

// driver returns what a driver last said of itself.
func (f *jobFiles) driver(name string) (info DriverInfo, err error) {
	saved := f.next.Drivers[name]
	info.Capabilities.Container, info.Confined, info.DefaultUser = saved.Container, saved.Confined, saved.DefaultUser
	info.Capabilities.SecretsDir = saved.SecretsDir
	if saved.Options != "" {
		err = info.Schema.Type.UnmarshalJSON([]byte(saved.Options))
	}
	return info, err
}
