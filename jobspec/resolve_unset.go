package jobspec

import (
	"maps"
	"slices"
	"strings"
)

// plainVariables are Nomad's variables, after NOMAD_, that every task has.
var plainVariables = strings.Fields(`ALLOC_DIR ALLOC_ID ALLOC_INDEX ALLOC_NAME DC GROUP_NAME JOB_ID JOB_NAME
	MEMORY_LIMIT NAMESPACE REGION SECRETS_DIR SHORT_ALLOC_ID TASK_DIR TASK_NAME`)

// foreignPrefixes start the variables, after NOMAD_, of what only Nomad does.
var foreignPrefixes = strings.Fields(`CPU_CORES PARENT_CGROUP UNIX_ADDR UPSTREAM_ ENVOY_ ALLOC_INTERFACE_ ALLOC_IP_ ALLOC_ADDR_`)

// lack says why one of Nomad's names has no value. The zero value says nothing.
type lack struct {
	rule Rule
	hint string
}

func unknownVariable(hint string) lack { return lack{RuleUnknownRuntimeVariable, hint} }

// Unset returns a sentence if name is one of Nomad's variables or node attributes, or
// a slip for one, and the task has no value for it. For any other name it returns "".
func (t *Task) Unset(name string) string {
	if t.source == nil {
		return ""
	}
	if why := t.source.lacks(new(report), name); why != (lack{}) {
		return name + " has no value here." + why.hint
	}
	return ""
}

func (s *taskSource) lacks(r *report, name string) lack {
	root, _, dotted := strings.Cut(name, ".")
	short, nomads := strings.CutPrefix(name, "NOMAD_")
	switch {
	case s.env.find(name) != nil || hostFacts[name] != nil || s.inputSets(name):
	case dotted && root == "secret" && s.hasSecrets():
		return unknownVariable(" The value of a secret block can be used only in config and env, and in the request for an artifact.")
	case dotted && (root == "attr" || root == "node" || root == "meta"):
		return unknownVariable(r.suggest(name, maps.Keys(hostFacts)))
	case !nomads || slices.Contains(plainVariables, short):
	case strings.HasPrefix(name, metaPrefix):
		key := strings.TrimPrefix(name, metaPrefix)
		if _, dispatched := s.parameter(key); !dispatched && s.meta.find(key) == nil {
			return unknownVariable(" No meta block sets " + key + ".")
		}
	case short == "JOB_PARENT_ID":
		if !s.group.job.RunsInLaunches() {
			return unknownVariable(" Only a periodic or parameterized job has it.")
		}
	case short == "TOKEN" || strings.HasPrefix(short, "TOKEN_"):
		// An env template may hold a token for a real Nomad.
		if !slices.ContainsFunc(s.loaded.Templates, func(t *Template) bool { return t.Env }) {
			return unknownVariable(" No identity block sets it with env = true.")
		}
	case resourceArguments[name] != "":
		if s.amount(resourceArguments[name]) <= 0 {
			return unknownVariable(" Set " + resourceArguments[name] + " in the task's resources.")
		}
	case slices.ContainsFunc(foreignPrefixes, func(prefix string) bool { return strings.HasPrefix(short, prefix) }):
		return unknownVariable(" Only Nomad sets it.")
	default:
		for _, prefix := range portPrefixes {
			if label, ok := strings.CutPrefix(name, prefix); ok {
				return s.group.lacksPort(r, prefix, label)
			}
		}
		if guess := r.closest(short, slices.Values(slices.Concat(plainVariables, []string{"CPU_LIMIT", "MEMORY_MAX_LIMIT", "TOKEN"}))); guess != "" {
			return unknownVariable(didYouMean("NOMAD_" + guess))
		}
	}
	return lack{}
}

// inputSets reports whether an input block sets a variable.
func (s *taskSource) inputSets(name string) bool { return s.claims.env[name] != nil }

// checkRuntimeNames warns of the run-time variables that a task uses and cannot have,
// also in what it inherits. Other names may come from a template or be meant for a shell.
func (l *loader) checkRuntimeNames(s *taskSource) {
	type use struct {
		expr *expression
		sees sight
	}
	l.findSecretEnv(s)
	seen, all := map[use]bool{}, sight{tokens: true, secrets: true}
	var visit func(site, sight)
	visit = func(at site, sees sight) {
		if seen[use{at.expr, sees}] || !l.budget.spend(len(at.expr.refs), at.expr.syntax.Range()) {
			return
		}
		seen[use{at.expr, sees}] = true
		for _, ref := range at.expr.refs {
			switch ref.kind {
			case toRuntime:
				l.checkRuntimeName(s, ref, sees)
			case toDefinition:
				if def := l.file.definitions[ref.name]; !def.settled {
					visit(site{expr: def.expr}, sees)
				}
			case toIterator:
				if turn := at.scope.find(ref.name); turn.forEach != nil {
					visit(site{turn.forEach, turn.parent}, sees)
				}
			}
		}
	}
	for _, n := range []*node{s.node.block("config"), s.node.block("env")} {
		n.eachRuntime(func(a *attr) { visit(a.site, all) })
	}
	inArtifact := map[*attr]bool{}
	for n := range s.node.all("artifact") {
		n.eachRuntime(func(a *attr) { inArtifact[a] = a != n.attr("destination") })
	}
	// A shell may yet expand a token in a template's text or a command's arguments.
	check := func(a *attr) {
		if !seen[use{a.expr, all}] {
			visit(a.site, sight{tokens: a.name == "data" || a.name == "args", secrets: inArtifact[a]})
		}
	}
	s.node.eachRuntime(check)
	for _, n := range s.group.inputs {
		if !s.node.overrides(n) {
			n.eachRuntime(check)
		}
	}
	for _, service := range s.services {
		own := *service.node
		own.blocks = slices.DeleteFunc(slices.Clone(own.blocks), func(b *node) bool { return b.name == "check" && !slices.Contains(service.checks, b) })
		own.eachRuntime(check)
	}
	for e := s.meta; e != nil && e.runtime; e = e.parent {
		for _, a := range e.attrs {
			if a.runtime && s.meta.find(a.name) == a {
				check(a)
			}
		}
	}
}

// sight says which of the variables from inputs can be filled in at some place.
type sight struct{ tokens, secrets bool }

func (l *loader) checkRuntimeName(s *taskSource, ref reference, sees sight) {
	name, inEnv := strings.CutPrefix(ref.name, "env.")
	if strings.HasPrefix(name, secretPrefix) && s.hasSecrets() {
		l.useSecret(s, name, ref.rng, sees.secrets)
		return
	} else if s.secretEnv[name] && !sees.secrets {
		l.refuseSecret(ref.rng)
	}
	why := s.lacks(l.report, name)
	switch root, rest, dotted := strings.Cut(name, "."); {
	case why != lack{} || s.env.find(name) != nil || hostFacts[name] != nil:
	case !sees.tokens && s.inputSets(name):
		why = unknownVariable(" A token can be used only in config and env.")
	case dotted && !inEnv && !strings.HasPrefix(name, "NOMAD_"):
		if namespace := l.closest(root, slices.Values([]string{"var", "local"})); l.file.definitions[namespace+"."+rest] != nil {
			l.errorf(ref.rng, ruleUnknownVariable, "%s is not declared in this file.%s", name, didYouMean(namespace+"."+rest))
			return
		}
		why = unknownVariable(` To pass "${" on, write "$${".`)
	}
	if why != (lack{}) {
		l.warnf(ref.rng, why.rule, "%s has no value here, and stays as it is typed.%s", name, why.hint)
	}
}
