package jobspec

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// The most that one dispatch can carry.
const (
	MaxPayloadBytes = 1 << 20
	maxMetaBytes    = 64 << 10
)

// Parameterized is a parameterized block. A nil one takes no meta and no payload.
type Parameterized struct {
	MetaRequired, MetaOptional []string

	// Payload is optional, required or forbidden.
	Payload string
}

// Launch is one run of a periodic or parameterized job. Its JSON form is stored.
type Launch struct {
	// ID is what Nomad adds to the job's, as in periodic-1767225600.
	ID      string            `json:"id"`
	Meta    map[string]string `json:"meta,omitempty"`
	Payload []byte            `json:"payload,omitempty"`
}

var parameterizedSchema = &blockSchema{args: "meta_optional:names meta_required:names payload:optional|required|forbidden", public: "meta_optional meta_required"}

var ruleLaunchedJobIsNotBatch = NewRule("launched-job-is-not-batch", "Periodic or parameterized job is not a batch job")

// RunsInLaunches reports whether the job's tasks run only as part of a [Launch].
func (j *Job) RunsInLaunches() bool { return j.Periodic != nil || j.Parameterized != nil }

// launching decodes the blocks that say when a job runs.
func (l *loader) launching(job *Job, n *node) {
	periodic, parameterized := n.block("periodic"), n.block("parameterized")
	job.Periodic, job.Parameterized = l.periodic(periodic), l.parameterized(parameterized)
	for _, b := range []*node{periodic, parameterized} {
		if b != nil && b.flag("enabled", true) && job.Type != Batch && !n.attr("type").failed() {
			l.errorf(b.rng, ruleLaunchedJobIsNotBatch, "A %s job needs type = \"batch\".", b.name)
		}
	}
	if parameterized != nil && periodic != nil && job.Periodic.Enabled {
		l.unsupported("periodic together with parameterized", periodic.rng)
	}
}

func (l *loader) parameterized(n *node) *Parameterized {
	if n == nil {
		return nil
	}
	p := &Parameterized{MetaRequired: n.words("meta_required"), MetaOptional: n.words("meta_optional"), Payload: n.word("payload", "optional")}
	for i, key := range p.MetaOptional {
		if slices.Contains(p.MetaRequired, key) {
			l.errorf(n.itemAt("meta_optional", i), ruleInvalidValue, "%q cannot be both required and optional.", key)
		}
	}
	return p
}

func (p *Parameterized) keys() []string {
	if p == nil {
		return nil
	}
	return slices.Concat(p.MetaRequired, p.MetaOptional)
}

// Check returns an error unless a launch has just what the block asks for. It quotes no value.
func (p *Parameterized) Check(l Launch) error {
	if p == nil {
		p = &Parameterized{Payload: "forbidden"}
	}
	size := 0
	for _, key := range slices.Sorted(maps.Keys(l.Meta)) {
		switch size += len(l.Meta[key]); {
		case len(p.keys()) == 0:
			return errors.New("it takes no meta")
		case !slices.Contains(p.keys(), key):
			return fmt.Errorf("it takes no meta %q, only %s", key, strings.Join(p.keys(), ", "))
		case strings.Contains(l.Meta[key], "\x00") || !utf8.ValidString(l.Meta[key]):
			return fmt.Errorf("the meta %q is not UTF-8 text; pass it as the payload", key)
		}
	}
	missing := slices.DeleteFunc(slices.Clone(p.MetaRequired), func(key string) bool { _, given := l.Meta[key]; return given })
	switch {
	case len(missing) > 0:
		return fmt.Errorf("it needs the meta %s", strings.Join(missing, ", "))
	case size > maxMetaBytes:
		return fmt.Errorf("the meta is larger than %d KiB", maxMetaBytes>>10)
	case len(l.Payload) > MaxPayloadBytes:
		return fmt.Errorf("the payload is larger than %d MiB", MaxPayloadBytes>>20)
	case len(l.Payload) == 0 && p.Payload == "required":
		return errors.New("it needs a payload")
	case len(l.Payload) > 0 && p.Payload == "forbidden":
		return errors.New("it takes no payload")
	}
	return nil
}

// parameter returns the key of the parameterized block that a variable has after NOMAD_META_.
func (s *taskSource) parameter(name string) (string, bool) {
	keys := s.group.job.Parameterized.keys()
	i := slices.Index(keys, name)
	if i < 0 {
		i = slices.IndexFunc(keys, func(key string) bool { return slices.Contains(metaSpellings(key), name) })
	}
	if i < 0 {
		return "", false
	}
	return keys[i], true
}

// dispatched returns the meta that an instance has from its launch. As in Nomad that
// overrides the job's meta, but not the group's or the task's, and is empty if none has it.
func (s *taskSource) dispatched(in *Instance, name string) (string, bool) {
	if in == nil || in.Launch == nil {
		return "", false
	}
	key, declared := s.parameter(name)
	value, given := in.Launch.Meta[key]
	written := s.meta.find(name)
	return value, declared && (written == nil || (given && written == s.group.job.meta.find(name)))
}

// withDispatched returns a task's meta with that of its launch.
func (s *taskSource) withDispatched(in *Instance, meta map[string]string) map[string]string {
	keys := s.group.job.Parameterized.keys()
	if len(keys) == 0 {
		return meta
	}
	all := map[string]string{}
	maps.Copy(all, meta)
	for _, key := range keys {
		if value, ok := s.dispatched(in, key); ok {
			all[key] = value
		}
	}
	return all
}

// checkNotSyntax keeps whoever dispatches a job from writing part of a template's program.
func (v *variables) checkNotSyntax(name, value string) {
	syntax := func(c rune) bool {
		return !unicode.IsLetter(c) && !unicode.IsDigit(c) && !strings.ContainsRune(" _-.,:/@=+", c)
	}
	if v.view != forTemplates || len(v.open) == 0 {
		return
	}
	opensAction := func(n *node) bool {
		return n.name == "template" && strings.Contains(value, cmp.Or(n.word("left_delimiter", ""), "{{"))
	}
	if strings.ContainsFunc(value, syntax) || slices.ContainsFunc(v.source.node.blocks, opensAction) {
		v.report.errorf(v.open[0].rng, ruleInvalidValue, "The dispatched value of %s could be read as part of the template. Write {{ env %[1]q }} there.", name)
	}
}
