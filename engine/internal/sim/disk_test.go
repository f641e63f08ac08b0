package sim

import (
	"errors"
	"strings"
	"time"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/state/store"
)

var errDiskFull = errors.New("no space left on device")

// disk is the store and the task directories.
type disk struct {
	durable store.Memory
	files   taskdir.FS
	slots   map[string]*slot // by the address of the input
	full    bool
	fullAt  time.Time // when that last changed
	writes  writeCount

	// revocations is the file in which the host remembers revoked keys.
	revocations []byte

	// onCommit, if set, is told of each write to the store before it is made.
	onCommit func(key string)
}

type writeCount struct{ files, records int }

func (c writeCount) minus(o writeCount) writeCount {
	return writeCount{c.files - o.files, c.records - o.records}
}

// slot is the place of one input of one task.
type slot struct {
	task    string
	kind    kind
	dir     taskdir.Dir
	files   taskdir.Files // as the engine last wrote them
	content *content      // nil while there are none
	damaged bool

	// removed is the files that were there before the input left the job.
	removed taskdir.Files

	// changed is the tick of its last change. While unsure is set, a change has been
	// stored and may never reach the files.
	changed int
	unsure  bool

	permits permits // to issue it before it is due
}

func (w *world) slot(address string) *slot {
	s := w.slots[address]
	if s == nil {
		s = &slot{}
		w.slots[address] = s
	}
	return s
}

func (w *world) fillDisk(full bool) {
	w.logf("* the disk is full: %t", full)
	w.full, w.fullAt = full, w.now
	w.fault()
	w.disturb()
}

// damage deletes or overwrites one file of an input.
func (w *world) damage(address string, remove bool) {
	s := w.slot(address)
	if s.content == nil {
		return
	}
	w.logf("* %s is damaged", address)
	f := s.files.List[w.rng.IntN(len(s.files.List))]
	f.Data, s.damaged = []byte("damaged"), true
	if one := (taskdir.Files{List: []taskdir.File{f}}); remove {
		w.must(w.files.Remove(s.dir, one))
	} else {
		_, err := w.files.Put(s.dir, one)
		w.must(err)
	}
	w.touched(s.dir.Abs(f.Path))
}

// backend is an engine's way to the store.
type backend struct {
	*store.Memory
	e *engine
}

func (b backend) Commit(changes []store.Change) error {
	w := b.e.w
	if w.full {
		return errDiskFull
	}
	if w.onCommit != nil && !b.e.dead() {
		w.onCommit(changes[0].Key)
	}
	var landed bool
	key := changes[0].Key
	err := b.e.effect(func() {
		w.logf("store: %s", key)
		landed = true
		w.writes.records++
		w.must(b.Memory.Commit(changes))
		w.noteKeys(key)
		w.noteRecords(changes)
	})
	if address, isOutput := strings.CutPrefix(key, resource.OutputPrefix); isOutput && landed && err != nil {
		w.slot(address).unsure = true
	}
	return err
}

func (e *engine) saveRevocations(file []byte) error {
	if e.w.full {
		return errDiskFull
	}
	return e.effect(func() {
		e.w.logf("store: the revoked keys")
		e.w.writes.files++
		e.w.revocations = file
	})
}

// files is an engine's way to the task directories.
type files struct{ e *engine }

func (f files) Create(d taskdir.Dir, o taskdir.Owner) error { return f.e.w.files.Create(d, o) }

func (files) Secrets(taskdir.Dir) string { return "" }

func (files) DropSecrets(taskdir.Dir) error { return nil }

func (files) MakeVolume(string, taskdir.Owner) error { return nil }

func (f files) Admit(d taskdir.Dir, p taskdir.Process, all []taskdir.Files) error {
	return f.e.w.files.Admit(d, p, all)
}

func (f files) Read(s taskdir.Scope, abs string) ([]byte, error) { return f.e.w.files.Read(s, abs) }

func (f files) Stage(d taskdir.Dir, file taskdir.File) (string, func(), error) {
	if f.e.w.full {
		return "", nil, errDiskFull
	}
	return f.e.w.files.Stage(d, file)
}

func (f files) Put(d taskdir.Dir, next taskdir.Files) (wrote bool, err error) {
	w := f.e.w
	task, in := locate(d, next)
	address := in.address(task)
	s := w.slot(address)
	if f.e.dead() {
		return false, errCrashed
	}
	if s.unsure || !sameFiles(s.files, next) {
		w.noteInput(address)
	}
	if !s.damaged && sameFiles(s.files, next) {
		if s.unsure {
			s.unsure, s.changed = false, w.tick()
		}
		return false, nil
	}
	wasUnsure := s.unsure
	if s.unsure = true; w.full {
		return false, errDiskFull
	}
	f.e.pause("write")
	var changed bool
	err = f.e.effect(func() {
		w.logf("write: %s", address)
		w.writes.files++
		wrote, err = w.files.Put(d, next)
		w.must(err)
		s.task, s.kind, s.dir, s.damaged = task, in.kind, d, false
		changed = w.written(address, s, next)
	})
	if err != nil {
		return false, err
	}
	for _, file := range next.List {
		w.touched(d.Abs(file.Path))
	}
	if f.e.pause("written"); changed || wasUnsure {
		// An action that came during the pause cannot have been for this change.
		s.changed = w.tick()
	}
	s.unsure = f.e.dead()
	return wrote, nil
}

func (f files) Remove(d taskdir.Dir, old taskdir.Files) error {
	if len(old.List) == 0 {
		return nil
	}
	w := f.e.w
	task, in := locate(d, old)
	address := in.address(task)
	return f.e.effect(func() {
		w.logf("remove: %s", address)
		w.must(w.files.Remove(d, old))
		w.removed(address)
	})
}

// locate returns the task and the input that files belong to.
func locate(d taskdir.Dir, f taskdir.Files) (task string, in input) {
	task = strings.TrimPrefix(d.Path, dataDir+"/alloc/")
	path := f.List[0].Path
	name := path[strings.IndexByte(path, '/')+1:]
	in = input{kind: template, name: name}
	switch {
	case f.Folder != "":
		in = input{kind: certificate, name: strings.TrimPrefix(f.Folder, "secrets/")}
	case name == "vault_token":
		in = input{kind: login}
	case strings.HasSuffix(name, ".jwt"):
		in = input{kind: identity, name: strings.TrimSuffix(strings.TrimPrefix(name, "nomad_"), ".jwt")}
	case strings.HasSuffix(name, ".crt"):
		in = input{kind: bundle, name: strings.TrimSuffix(name, ".crt")}
	}
	return task, in
}

func sameFiles(a, b taskdir.Files) bool {
	if len(a.List) != len(b.List) {
		return false
	}
	for i := range a.List {
		if a.List[i].Path != b.List[i].Path || string(a.List[i].Data) != string(b.List[i].Data) {
			return false
		}
	}
	return true
}
