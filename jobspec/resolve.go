package jobspec

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/zclconf/go-cty/cty"
)

// Instance is what is known of a task only when it is about to run.
type Instance struct {
	Index   int
	AllocID string
	Node    string
	Ports   map[string]int // from label to host port
	Address string         // the host's, at which the ports are reached; see IP

	// Launch is set for an instance of a periodic or parameterized job, when it runs.
	Launch *Launch

	// The task's local, secrets and alloc folders, as the task sees them.
	TaskDir, SecretsDir, AllocDir string

	// Env holds more variables that the task has, from identities, env templates
	// and secret blocks. Only the config and env blocks can refer to them, and artifacts
	// to secrets, so nothing else in a resolved task depends on Env. It may be nil.
	Env map[string]string

	// FirstRelease leaves as typed the variables that the first release did not know,
	// so that what it stored can be recognised.
	FirstRelease bool
}

// IP returns the instance's Address, or 127.0.0.1 if it has none.
func (in *Instance) IP() string { return cmp.Or(in.Address, loopback) }

// resolution is what a resolved task keeps beyond its exported fields.
type resolution struct {
	instance Instance
	config   map[*attr]cty.Value
	escapes  bool // strings in config are escaped; see verbatim.go
}

var ruleTaskWasNotLoaded = NewRule("task-was-not-loaded", "Task was not loaded")

// Resolve evaluates the task for one instance, and checks the values that could
// not be checked on loading. It reports errors only. It is safe for concurrent
// use. The result shares what did not change with the loaded task, and keeps
// the instance's maps: treat all of them as read-only.
func (t *Task) Resolve(in Instance) (*Task, Diagnostics) {
	s := t.source
	if s == nil {
		return nil, Diagnostics{ruleTaskWasNotLoaded.Errorf(t.Range, "Only a task from Load can be resolved.")}
	}
	out := *s.loaded
	out.resolved = &resolution{instance: in}
	d := s.decoder(&out.resolved.instance, &report{errorsOnly: true})
	d.resolved = out.resolved
	out.resolved.escapes = anyNeedsEscape(in.Env) || (in.Launch != nil && anyNeedsEscape(in.Launch.Meta))
	d.process(&out)
	if s.runtimeInputs {
		d.inputs(&out)
		d.checkSharedWrites()
	}
	d.services(&out)
	s.node.block("config").eachRuntime(func(a *attr) {
		if out.resolved.config == nil {
			out.resolved.config = map[*attr]cty.Value{}
		}
		v, _ := d.variables(forProcess).attribute(a)
		out.resolved.config[a] = d.verbatim(a, v)
	})
	return &out, d.file.conceal(d.sorted())
}

// Environ returns the variables of a resolved task: Nomad's, then those of the
// env block, then those of Instance.Env, each overriding the last. The map is
// the caller's own.
func (t *Task) Environ() map[string]string {
	env := map[string]string{}
	var in *Instance
	if t.resolved != nil {
		in = &t.resolved.instance
	}
	if t.source != nil {
		env = t.source.nomadVariables(in, variableName, dottedName)
	}
	// Keys that differ only in case or punctuation can meet; the one as written wins.
	keys := slices.Sorted(maps.Keys(t.Meta))
	for _, key := range keys {
		env[metaPrefix+upperVariableName(key)], env[metaPrefix+dottedName(strings.ToUpper(key))] = t.Meta[key], t.Meta[key]
	}
	for _, key := range keys {
		env[metaPrefix+variableName(key)], env[metaPrefix+dottedName(key)] = t.Meta[key], t.Meta[key]
	}
	maps.Copy(env, t.Env)
	if in != nil {
		for name, value := range in.Env {
			if _, _, secret := t.source.cutSecret(name); !secret {
				env[name] = value
			}
		}
	}
	return env
}

// Variables returns every name that ${...} has a value for in a resolved task:
// those of Environ, the node's attributes, the inherited PATH, LANG and TZ, and
// ports and meta under their labels as written. The map is the caller's own.
func (t *Task) Variables() map[string]string {
	all := map[string]string{}
	if t.source != nil && t.resolved != nil {
		job := t.source.group.job
		maps.Copy(all, job.file.inherited)
		for name, fact := range hostFacts {
			all[name] = fact(job, &t.resolved.instance)
		}
		t.source.addPortVariables(all, &t.resolved.instance, asWritten)
	}
	for key, value := range t.Meta {
		all[metaPrefix+key] = value
	}
	maps.Copy(all, t.Environ())
	return all
}
