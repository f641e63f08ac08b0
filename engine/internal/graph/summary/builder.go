package summary

import (
	"slices"

	"github.com/hashicorp/hcl/v2"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/resource/fields"
	"github.com/reconcile/reconcile/jobspec"
)

// Builder makes a [Set]. It describes tasks as they were loaded, so run-time
// variables stand as they were typed and the instances of a task share the work.
type Builder struct {
	Set Set

	files    map[string]*hcl.File
	literals map[string]map[int]fields.Literals
}

// NewBuilder returns a builder for the jobs of some files.
func NewBuilder(files map[string]*hcl.File) *Builder {
	return &Builder{Set: Set{}, files: files, literals: map[string]map[int]fields.Literals{}}
}

// Sheet returns an empty sheet for a resource of a job.
func (b *Builder) Sheet(job *jobspec.Job) fields.Sheet {
	name := job.Range.Filename
	if b.literals[name] == nil && b.files[name] != nil {
		b.literals[name] = fields.LiteralsOf(b.files[name].Bytes)
	}
	return fields.NewSheet(b.literals[name][job.Range.Start.Byte], job.Sensitive)
}

// Task is a task as it was loaded.
type Task struct {
	Job    *jobspec.Job
	Group  *jobspec.Group
	Loaded *jobspec.Task
	Schema jobspec.Schema
}

// Settings is the fields of a task, and of each of its inputs in order.
type Settings struct {
	Own    fields.Sheet
	inputs []fields.Set

	declared []loop.Address // the inputs as they were loaded, from within the task

	// last is the record of the last instance, whose inputs had these names. The next
	// shares it, unless run-time variables give them others.
	last  Record
	names []string
}

// Describe returns what all the instances of a task have in common.
func (b *Builder) Describe(t Task, inputs []*resource.Declaration) *Settings {
	settings := &Settings{Own: b.Sheet(t.Job)}
	describeTask(settings.Own, t)
	for _, d := range inputs {
		s := b.Sheet(t.Job)
		s.ChangeMode(d.Change)
		describeInstalls(s, d.Installs)
		describeConfirms(s, d.Confirms)
		d.Fields(s)
		settings.inputs, settings.declared = append(settings.inputs, s.Set), append(settings.declared, loop.NewAddress(d.Kind, d.Name))
	}
	return settings
}

// AddTask adds an instance of a task, whose inputs may have names of their own.
func (b *Builder) AddTask(address loop.Address, settings *Settings, inputs []resource.Input) {
	named := func(in resource.Input, name string) bool { return in.Address.Below(address) == name }
	if settings.last.Resources == nil || !slices.EqualFunc(inputs, settings.names, named) {
		settings.last, settings.names = newRecord(map[string]fields.Set{}), nil
		for _, in := range inputs {
			settings.names = append(settings.names, in.Address.Below(address))
		}
		if len(inputs) == len(settings.inputs) {
			settings.last.Resources[""] = settings.Own.Set
			for i, name := range settings.names {
				settings.last.Resources["/"+name] = settings.inputs[i]
			}
		}
	}
	b.Set[address] = settings.last
}

// AddShared adds a resource that the whole host shares.
func (b *Builder) AddShared(address loop.Address, s fields.Sheet) {
	b.Set[address] = newRecord(map[string]fields.Set{"": s.Set})
}
