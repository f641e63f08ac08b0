// Package outline works out what the blocks of a job read, from the files alone.
// It is the graph as far as that can be known without rendering: a read whose
// argument is computed leads nowhere.
package outline

import (
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/reconcile/reconcile/engine/internal/graph"
	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/jobspec"
)

// Group is the outline of a group.
type Group struct {
	Job   *jobspec.Job
	Spec  *jobspec.Group
	Tasks []*Task

	writers map[place]*Block
}

// Task is the outline of a task, as one of its instances would be.
type Task struct {
	Group *Group

	// Loaded is the task as it was written. Spec is resolved for Instance, unless
	// that fails, which Problems then explains.
	Loaded, Spec *jobspec.Task
	Problems     jobspec.Diagnostics
	Instance     jobspec.Instance

	// Tokens is those of Blocks that have an EnvName.
	Blocks, Tokens []*Block

	logins []*Block
	named  map[[2]string]*Block // by kind and name
}

// Block is one input of a task.
type Block struct {
	*resource.Declaration
	Task *Task

	// Reads is what it is made from: its Needs, and what its text reads.
	Reads []Read

	// Text is set if it has a Template.
	Text *Text
}

// Read is a need, with what meets it.
type Read struct {
	resource.Need

	// Block is set if a block of the group meets it. Otherwise it is Shared, or is
	// outside the job, or asks for a block that the task does not have.
	Block *Block

	// Call is set when a template's text does the reading.
	Call *Call
}

// Path returns the file that is read, as it was written, or "".
func (r Read) Path() string {
	if r.Query.Kind != query.File {
		return ""
	}
	return r.Query.Path
}

// Label names the block within its task.
func (b *Block) Label() string { return string(loop.NewAddress(b.Kind, b.Name)) }

// Where returns the place at which a block does a read.
func (b *Block) Where(n Read) hcl.Range {
	if n.Call != nil {
		return b.Text.Locate(n.Call.Line, n.Call.Column)
	}
	return n.At
}

// Builder makes outlines. It reads and parses each template once, however many
// blocks share it.
type Builder struct {
	// Container reports whether a driver's tasks see their folders at /local and so on.
	Container func(driver string) bool

	// Files gets the text of each source file, by its name in ranges.
	Files map[string]*hcl.File

	// Index is the instance that is outlined.
	Index int

	// Masked outlines tasks as they may be shown. See [jobspec.Task.Masked].
	Masked bool

	sources map[string]source
	parsed  map[parseKey]*parsed
}

// Build outlines every group of some jobs, which need not be free of errors.
func (b *Builder) Build(jobs []*jobspec.Job) []*Group {
	b.sources, b.parsed = map[string]source{}, map[parseKey]*parsed{}
	var groups []*Group
	for _, job := range jobs {
		for _, spec := range job.Groups {
			g := &Group{Job: job, Spec: spec, writers: map[place]*Block{}}
			for _, t := range spec.Tasks {
				g.Tasks = append(g.Tasks, g.newTask(t, sample(spec, b.Index, b.Container(t.Driver)), b.Masked))
			}
			for _, t := range g.Tasks {
				b.link(t)
			}
			groups = append(groups, g)
		}
	}
	return groups
}

// Sources returns the absolute paths at which the last Build looked for templates' sources.
func (b *Builder) Sources() []string { return slices.Sorted(maps.Keys(b.sources)) }

// sample returns a stand-in for an instance of a task of a group.
func sample(g *jobspec.Group, index int, container bool) jobspec.Instance {
	in := jobspec.Instance{
		Index: index, AllocID: "00000000-0000-4000-8000-000000000000", Node: "localhost", Ports: map[string]int{},
		TaskDir: "/alloc/task/local", SecretsDir: "/alloc/task/secrets", AllocDir: "/alloc/alloc",
	}
	if container {
		in.TaskDir, in.SecretsDir, in.AllocDir = "/local", "/secrets", "/alloc"
	}
	for i, p := range g.Ports {
		if in.Ports[p.Label] = p.Static; p.Static == 0 {
			in.Ports[p.Label] = graph.FirstPort + i
		}
	}
	return in
}

func (g *Group) newTask(loaded *jobspec.Task, in jobspec.Instance, mask bool) *Task {
	t := &Task{Group: g, Loaded: loaded, Instance: in, named: map[[2]string]*Block{}}
	if t.Spec, t.Problems = loaded.Resolve(in); t.Spec == nil || t.Problems.HasErrors() {
		t.Spec = loaded
	}
	masked := t.Spec.Masked()
	if mask {
		t.Spec = masked
	}
	declared := graph.Declare(t.Spec)
	public := declared
	if masked != t.Spec {
		public = graph.Declare(masked)
	}
	for i, d := range declared {
		b := &Block{Declaration: d, Task: t}
		t.Blocks, t.named[[2]string{d.Kind, d.Name}] = append(t.Blocks, b), b
		for _, p := range d.Files {
			if p != "" {
				g.writers[t.place(p)] = b
			}
		}
		if d.EnvName != "" {
			t.Tokens = append(t.Tokens, b)
		}
		if d.LoginFor != nil {
			t.logins = append(t.logins, b)
		}
		if d.Template != nil {
			b.Text = &Text{Spec: d.Template, masked: public[i].Template.Data}
		}
	}
	return t
}

// Address returns the task's address, with no index.
func (t *Task) Address() string {
	return loop.AnyInstance(t.Group.Job.Name, t.Group.Spec.Name, t.Spec.Name)
}

// Find returns the task's block of a kind and name, or nil.
func (t *Task) Find(kind, name string) *Block { return t.named[[2]string{kind, name}] }

// Login returns the block with whose credential the task makes a kind of query, or nil.
func (t *Task) Login(kind query.Kind) *Block {
	for _, b := range t.logins {
		if slices.Contains(b.LoginFor, kind) {
			return b
		}
	}
	return nil
}

// place is a file in the directories of a group's instance. In the shared one it has no task.
type place struct {
	task *Task
	path string
}

func (t *Task) place(name string) place {
	if name = t.Relative(name); strings.HasPrefix(name, "../alloc/") {
		return place{path: name}
	}
	return place{t, name}
}

// Relative returns a path from the task directory, unless it is absolute and outside it.
func (t *Task) Relative(name string) string {
	name = path.Clean(name)
	for _, dir := range [][2]string{{t.Instance.TaskDir, "local/"}, {t.Instance.SecretsDir, "secrets/"}, {t.Instance.AllocDir, "../alloc/"}} {
		if rest, ok := strings.CutPrefix(name, dir[0]+"/"); ok {
			return dir[1] + rest
		}
	}
	return name
}

// Writer returns the block that writes the file which the task knows by a name, or nil.
func (t *Task) Writer(name string) *Block { return t.Group.writers[t.place(name)] }

// Tree returns the block whose tree of files may have the one that the task knows by a name, or nil.
func (t *Task) Tree(name string) *Block {
	for _, b := range t.Blocks {
		if b.InTree != nil && b.InTree(t.Relative(name)) {
			return b
		}
	}
	return nil
}

// Beside returns where a file that the job names is looked for first.
func (t *Task) Beside(name string) string {
	if path.IsAbs(name) || filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(t.Group.Job.Dir, name)
}
