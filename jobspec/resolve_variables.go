package jobspec

import (
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/zclconf/go-cty/cty"
)

const (
	loopback   = "127.0.0.1"
	metaPrefix = "NOMAD_META_"
)

// view says which run-time variables an argument sees, and how.
type view int

const (
	// forInputs has all but Instance.Env, which is itself made from the inputs.
	forInputs view = iota
	// forProcess has them all.
	forProcess
	// forVerbatim is forProcess with the values escaped that HCL would alter.
	forVerbatim
	// forPaths has the task's folders relative to its directory. It is also
	// used on loading, with the variables that are known by then.
	forPaths
	// forTemplates leaves the inherited PATH, LANG and TZ for a script to expand.
	forTemplates
	// forArtifacts is forInputs with the values of secret blocks, once Instance.Env has them.
	forArtifacts
	viewCount
)

// variables evaluates expressions for one instance of a task, in one view.
type variables struct {
	evaluator
	view     view
	source   *taskSource
	instance *Instance
	nomad    *map[string]string // shared by the views, and made when first needed
	open     []*attr            // the env and meta entries being evaluated
	done     map[*attr]outcome
}

func (d *decoder) variables(as view) *variables {
	if d.views[as] == nil {
		v := &variables{view: as, source: d.source, instance: d.instance, nomad: &d.nomad, done: map[*attr]outcome{}}
		v.evaluator = evaluator{file: d.file, report: d.report, budget: d.budget, runtime: v.value}
		if d.instance == nil {
			v.report, v.lenient = new(report), true
		}
		d.views[as] = v
	}
	return d.views[as]
}

// value leaves a variable that the task does not have as it was typed.
func (v *variables) value(ref reference) cty.Value {
	name := strings.TrimPrefix(ref.name, "env.")
	if text, ok := v.find(name); ok {
		return cty.StringVal(text)
	}
	if _, _, secret := v.source.cutSecret(name); secret {
		v.awaits = true
	}
	return cty.StringVal(v.file.asTyped(ref.rng))
}

func (v *variables) find(name string) (string, bool) {
	if v.view == forProcess || v.view == forVerbatim || (v.view == forArtifacts && strings.HasPrefix(name, secretPrefix)) {
		if text, ok := v.instance.Env[name]; ok {
			v.secret = true
			if v.view == forVerbatim && needsEscape(text) {
				text = escape(text)
			}
			return text, true
		}
	}
	if dir, ok := relativeDirs[name]; ok && v.view == forPaths {
		return dir, true
	}
	if text, ok := v.entry(v.source.env.find(name)); ok {
		return text, true
	}
	if key, ok := strings.CutPrefix(name, metaPrefix); ok {
		if text, ok := v.source.dispatched(v.instance, key); ok {
			v.checkNotSyntax(name, text)
			return v.unaltered(name, text), true
		}
		return v.entry(v.source.meta.find(key))
	}
	if strings.HasPrefix(name, "NOMAD_") {
		if *v.nomad == nil {
			*v.nomad = v.source.nomadVariables(v.instance, variableName, asWritten)
		}
		text, ok := (*v.nomad)[name]
		if !ok {
			text, ok = (*v.nomad)[variableName(name)]
		}
		return text, ok
	}
	if v.instance == nil {
		return "", false
	}
	if text, ok := v.file.inherited[name]; ok && !v.leavesInherited() {
		return text, true
	}
	if fact := hostFacts[name]; fact != nil {
		return fact(v.source.group.job, v.instance), true
	}
	return "", false
}

// leavesInherited reports whether PATH, LANG and TZ stay as typed. In an entry that a
// template refers to they do not, so that it has the value which the process gets.
func (v *variables) leavesInherited() bool {
	return v.view == forTemplates && (len(v.open) <= 1 || v.instance.FirstRelease)
}

// entry evaluates an entry of env or meta. One that refers to itself, as
// PATH = "${PATH}:/opt/bin" does, gets the value that it would override.
func (v *variables) entry(a *attr) (string, bool) {
	if a == nil {
		return "", false
	}
	if slices.Contains(v.open, a) || len(v.open) >= maxDepth {
		v.cuts++
		return "", false
	}
	value, _ := v.attribute(a)
	if !value.IsKnown() || value.IsNull() {
		return "", false
	}
	return value.AsString(), true
}

func (v *variables) attribute(a *attr) (cty.Value, bool) {
	if !a.runtime {
		return a.value, true
	}
	o, done := v.done[a]
	if !done {
		v.open = append(v.open, a)
		o.value, o.ok = v.evaluator.attribute(a)
		v.open, v.done[a] = v.open[:len(v.open)-1], o
	}
	return o.value, o.ok
}

var relativeDirs = map[string]string{"NOMAD_TASK_DIR": "local", "NOMAD_SECRETS_DIR": "secrets", "NOMAD_ALLOC_DIR": allocDir}

// hostFacts are those of Nomad's node attributes that have a meaning here.
var hostFacts = map[string]func(*jobSource, *Instance) string{
	"attr.cpu.arch":                  func(*jobSource, *Instance) string { return runtime.GOARCH },
	"attr.cpu.numcores":              func(*jobSource, *Instance) string { return strconv.Itoa(runtime.NumCPU()) },
	"attr.kernel.name":               func(*jobSource, *Instance) string { return runtime.GOOS },
	"attr.unique.hostname":           func(_ *jobSource, in *Instance) string { return in.Node },
	"attr.unique.network.ip-address": func(_ *jobSource, in *Instance) string { return in.IP() },
	"node.datacenter":                func(job *jobSource, _ *Instance) string { return job.datacenter() },
	"node.region":                    func(job *jobSource, _ *Instance) string { return job.Region },
	"node.unique.id":                 func(_ *jobSource, in *Instance) string { return in.Node },
	"node.unique.name":               func(_ *jobSource, in *Instance) string { return in.Node },
}

// nomadVariables returns the NOMAD_ variables but for meta. With no instance
// it returns those that all instances share.
func (s *taskSource) nomadVariables(in *Instance, spellings ...func(string) string) map[string]string {
	g, job := s.group, s.group.job
	size := 8
	if in != nil {
		size = 24 + len(portPrefixes)*len(g.Ports)
	}
	env := make(map[string]string, size)
	env["NOMAD_JOB_ID"] = job.ID
	env["NOMAD_JOB_NAME"] = job.node.word("name", job.ID)
	if job.RunsInLaunches() {
		env["NOMAD_JOB_PARENT_ID"] = job.ID
	}
	if in != nil && in.Launch != nil {
		env["NOMAD_JOB_ID"], env["NOMAD_JOB_NAME"] = job.ID+"/"+in.Launch.ID, job.ID+"/"+in.Launch.ID
	}
	env["NOMAD_NAMESPACE"] = job.Namespace
	env["NOMAD_REGION"] = job.Region
	env["NOMAD_DC"] = job.datacenter()
	env["NOMAD_GROUP_NAME"] = g.Label
	env["NOMAD_TASK_NAME"] = s.loaded.Name
	for variable, argument := range resourceArguments {
		if in != nil && in.FirstRelease && s.node.block("resources").number(argument, 0) <= 0 {
			continue
		}
		if amount := s.amount(argument); amount > 0 {
			env[variable] = strconv.FormatInt(amount, 10)
		}
	}
	if in == nil {
		return env
	}
	index := strconv.Itoa(in.Index)
	env["NOMAD_ALLOC_INDEX"] = index
	env["NOMAD_ALLOC_ID"] = in.AllocID
	env["NOMAD_SHORT_ALLOC_ID"] = in.AllocID[:min(8, len(in.AllocID))]
	env["NOMAD_ALLOC_NAME"] = env["NOMAD_JOB_ID"] + "." + g.Label + "[" + index + "]"
	env["NOMAD_TASK_DIR"] = in.TaskDir
	env["NOMAD_SECRETS_DIR"] = in.SecretsDir
	env["NOMAD_ALLOC_DIR"] = in.AllocDir
	s.addPortVariables(env, in, spellings...)
	return env
}

func isWordCharacter(c rune) bool {
	return c == '_' || '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
}

// variableName makes a label fit to be part of the name of an environment variable.
func variableName(label string) string {
	return strings.Map(func(c rune) rune {
		if isWordCharacter(c) {
			return c
		}
		return '_'
	}, label)
}

// dottedName is Nomad's spelling, which keeps dots although no shell can read such a name.
func dottedName(label string) string {
	if !strings.Contains(label, ".") {
		return variableName(label)
	}
	parts := strings.Split(label, ".")
	for i, part := range parts {
		parts[i] = variableName(part)
	}
	return strings.Join(parts, ".")
}

func asWritten(label string) string { return label }

func upperVariableName(label string) string { return variableName(strings.ToUpper(label)) }
