package jobspec

import (
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
)

// SecretProvider is where a secret block reads from.
type SecretProvider string

// The providers. Nomad's is the variables.
const (
	SecretFromVariables SecretProvider = "nomad"
	SecretFromVault     SecretProvider = "vault"
)

// Secret is a secret block of a task, or one that it inherits.
type Secret struct {
	Name      string
	Provider  SecretProvider
	Path      string
	Namespace string // of a variable; empty for the job's
	KVv2      bool   // Vault's answer has its keys under "data"
	Change    ChangeMode
	Range     hcl.Range

	source *taskSource
}

// Keys returns the keys that the task refers to, sorted.
func (s *Secret) Keys() []string { return slices.Sorted(maps.Keys(s.source.secretKeys[s.Name])) }

// Variable returns the name under which [Instance.Env] takes the value of a key. It is
// for expressions only, and is not put in the task's environment.
func (s *Secret) Variable(key string) string { return secretPrefix + s.Name + "." + key }

// EnvUsesSecret reports whether an entry of the env block is computed from a secret block.
// One whose key is computed counts as such if any entry is.
func (t *Task) EnvUsesSecret(name string) bool {
	if t.source == nil || t.source.secretEnv == nil {
		return false
	}
	if _, set := t.Env[name]; set && t.source.env.find(name) == nil {
		return slices.Contains(slices.Collect(maps.Values(t.source.secretEnv)), true)
	}
	return t.source.secretEnv[name]
}

const secretPrefix = "secret."

var secretSchema = &blockSchema{
	label:  labelRequired,
	args:   "+path +provider:fixed change_mode:noop|restart splay:duration",
	public: "path",
	blocks: []nested{{"config", stringsSchema}, {"env", stringsSchema}},
}

func init() {
	registerInput(inputBlock[Secret]{name: "secret", schema: secretSchema, repeats: true, inherited: true, byName: true, decode: (*decoder).secret})
}

var ruleSecretCannotBeUsedHere = NewRule("secret-cannot-be-used-here", "Secret cannot be used here")

func (d *decoder) secret(n *node) *Secret {
	s := &Secret{
		Name: n.label(), Provider: SecretProvider(n.word("provider", "")), Path: strings.Trim(d.text(n, "path", forInputs), "/ "),
		Change: d.changeMode(n), Range: n.rng, source: d.source,
	}
	if strings.Contains(s.Name, ".") {
		d.errorf(n.rng, ruleInvalidName, "A secret's name cannot hold a dot, as ${secret.NAME.KEY} refers to it.")
	}
	if s.Path == "" && n.has("path") && n.attr("path").usable() {
		d.errorf(n.at("path"), ruleInvalidValue, "path cannot be empty.")
	}
	config := n.block("config")
	switch s.Provider {
	case SecretFromVariables:
		s.Namespace = d.secretOption(config, "namespace")
		if own := d.source.group.job.Namespace; !slices.Contains([]string{"", own, "default"}, s.Namespace) && !d.pending(config, "namespace", s.Namespace) {
			d.refusef(config.at("namespace"), ruleInvalidValue, "The job is in the namespace %q, and reads only the variables of its own and of the default one.", own)
		}
	case SecretFromVault:
		engine := d.secretOption(config, "engine")
		if s.KVv2 = engine == "kv_v2"; !slices.Contains([]string{"", "kv", "kv_v1", "kv_v2"}, engine) && !d.pending(config, "engine", engine) {
			d.errorf(config.at("engine"), ruleInvalidValue, `engine must be "kv" or "kv_v2".`)
		}
	case "":
	default:
		d.unsupported("secret provider plugins", n.at("provider"))
		return s
	}
	if env := n.block("env"); env != nil {
		d.warnf(env.rng, ruleSettingHasNoEffect, "env is used only by a provider plugin.")
	}
	return s
}

// secretOption reads the one option that a provider has.
func (d *decoder) secretOption(config *node, name string) string {
	if config != nil {
		for _, a := range config.attrs {
			if a.name != name {
				d.warnf(a.nameRange, ruleSettingHasNoEffect, "This provider has no option %q. Its only one is %q.", a.name, name)
			}
		}
	}
	return d.text(config, name, forInputs)
}

// secretNames yields the names of the task's secret blocks.
func (s *taskSource) secretNames(yield func(string) bool) {
	for _, n := range s.inputs {
		if n.name == "secret" && !yield(n.label()) {
			return
		}
	}
}

func (s *taskSource) hasSecrets() bool {
	return slices.ContainsFunc(s.inputs, func(n *node) bool { return n.name == "secret" })
}

// cutSecret takes apart a variable's name, and reports whether it is of one of the task's secret blocks.
func (s *taskSource) cutSecret(variable string) (name, key string, ok bool) {
	rest, ok := strings.CutPrefix(variable, secretPrefix)
	name, key, _ = strings.Cut(rest, ".")
	return name, key, ok && slices.Contains(slices.Collect(s.secretNames), name)
}

// useSecret checks a reference to ${secret.NAME.KEY}, and records the key as needed.
func (l *loader) useSecret(s *taskSource, variable string, at hcl.Range, allowed bool) {
	switch name, key, ok := s.cutSecret(variable); {
	case !ok:
		l.errorf(at, ruleUnknownVariable, "The task %q has no secret block named %q.%s", s.loaded.Name, name, l.suggest(name, s.secretNames))
	case key == "":
		l.errorf(at, ruleUnknownVariable, "Name one of the secret's keys, as in ${secret.%s.KEY}.", name)
	case !allowed:
		l.refuseSecret(at)
	default:
		if s.secretKeys == nil {
			s.secretKeys = map[string]map[string]bool{}
		}
		if s.secretKeys[name] == nil {
			s.secretKeys[name] = map[string]bool{}
		}
		s.secretKeys[name][key] = true
	}
}

func (l *loader) refuseSecret(at hcl.Range) {
	l.refusef(at, ruleSecretCannotBeUsedHere, "The value of a secret block can be used only in config and env, and in the request for an artifact. A template reads one with env, secret or nomadVar.")
}

// findSecretEnv finds the entries of env that cannot be computed without the secret blocks.
func (l *loader) findSecretEnv(s *taskSource) {
	if s.env == nil || !s.hasSecrets() {
		return
	}
	s.secretEnv = map[string]bool{}
	var visit func(a *attr, depth int) bool
	visit = func(a *attr, depth int) bool {
		if uses, done := s.secretEnv[a.name]; done || !a.runtime || depth > maxDepth {
			return uses
		}
		s.secretEnv[a.name] = false // for an entry that refers to itself
		touched := false
		e := &evaluator{file: l.file, report: new(report), budget: l.budget, runtime: func(ref reference) cty.Value {
			name := strings.TrimPrefix(ref.name, "env.")
			if _, _, secret := s.cutSecret(name); secret || s.env.find(name) != nil && visit(s.env.find(name), depth+1) {
				touched = true
				return cty.UnknownVal(cty.String)
			}
			return l.file.typed(ref)
		}}
		s.secretEnv[a.name] = e.dependsOnUnknown(a) && touched
		return s.secretEnv[a.name]
	}
	for _, a := range s.env.attrs {
		visit(a, 0)
	}
}
