package jobspec

import (
	"fmt"
	"math"
	"strings"
	"time"
	"unicode"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
)

// decoder turns nodes into typed values. The same code serves loading, where
// instance is nil, and resolving, where it checks the run-time values.
type decoder struct {
	*report
	file     *file
	budget   *budget
	source   *taskSource // nil outside a task
	instance *Instance
	resolved *resolution // nil except in Resolve
	views    [viewCount]*variables
	nomad    map[string]string

	// What the input blocks have given so far.
	claims
	decoded  []any
	declared map[inputName]*node
}

// value returns an attribute's value, or false if it has none.
func (d *decoder) value(a *attr, as view) (cty.Value, bool) {
	if a == nil {
		return cty.NilVal, false
	}
	v := a.value
	if a.runtime && d.source != nil && (d.instance != nil || as == forPaths) {
		resolved, ok := d.variables(as).attribute(a)
		if !ok && d.instance != nil {
			return v, false
		}
		if ok && resolved.IsWhollyKnown() {
			v = resolved
		}
	}
	return v, v.IsKnown() && !v.IsNull()
}

func (d *decoder) text(n *node, name string, as view) string {
	if v, ok := d.value(n.attr(name), as); ok {
		return v.AsString()
	}
	return ""
}

func (d *decoder) texts(n *node, name string, as view) []string {
	if v, ok := d.value(n.attr(name), as); ok {
		return stringsOf(v)
	}
	return nil
}

// pending reports whether a text must wait for run time to be checked.
func (d *decoder) pending(n *node, name, text string) bool {
	a := n.attr(name)
	return d.instance == nil && a != nil && a.runtime && strings.Contains(text, "${")
}

const unbounded = math.MaxInt32

// between reads a number that must lie in a range.
func (r *report) between(n *node, name string, fallback, low, high int) int {
	v := n.number(name, int64(fallback))
	switch {
	case !n.attr(name).usable() || int64(low) <= v && v <= int64(high):
		return int(v)
	case high == unbounded && v < int64(low):
		r.errorf(n.at(name), ruleNumberOutOfRange, "%s must be at least %d.", name, low)
	default:
		r.errorf(n.at(name), ruleNumberOutOfRange, "%s must be from %d to %d.", name, low, high)
	}
	return fallback
}

// atLeast reads a duration that has a minimum.
func (r *report) atLeast(n *node, name string, fallback, least time.Duration) time.Duration {
	v := n.duration(name, fallback)
	if v < least {
		r.errorf(n.at(name), ruleDurationTooShort, "%s must be at least %s.", name, formatDuration(least))
		return fallback
	}
	return v
}

// escapeSlashes makes the name of a job or a group one element of a path and of an address.
// A percent sign stays, so two names can come out the same, and are then duplicates.
func escapeSlashes(name string) string {
	return strings.ReplaceAll(strings.ReplaceAll(name, "/", "%2F"), `\`, "%5C")
}

// checkName checks a name that will be an element of a path and of an address.
func (r *report) checkName(what, name string, at hcl.Range) {
	var problem string
	switch {
	case name == "":
		problem = "be empty"
	case len(name) > maxNameBytes:
		problem = fmt.Sprintf("be longer than %d bytes", maxNameBytes)
	case name[0] == '.':
		problem = "start with a dot"
	case strings.ContainsAny(name, `/\`) && what != "port": // whose label names no file
		problem = "hold a slash"
	case strings.ContainsFunc(name, func(c rune) bool { return !unicode.IsPrint(c) }):
		problem = "hold a character that does not print"
	default:
		return
	}
	r.errorf(at, ruleInvalidName, "The %s's name is used in paths, so it cannot %s.", what, problem)
}

// names finds the names that are declared twice in one place.
type names map[string]hcl.Range

// duplicate reports a name that two blocks of one type have. Each type has its own rule.
func (r *report) duplicate(block, name string, at, first hcl.Range) {
	rule := Rule{ID: "duplicate-" + strings.ReplaceAll(block, "_", "-"), Title: "Duplicate " + block}
	r.errorf(at, rule, "The name %q is already used at %s.", name, place(first))
}

// declare checks a name, and reports whether it is new.
func (seen names) declare(r *report, what, name string, at hcl.Range) bool {
	r.checkName(what, name, at)
	if first, dup := seen[name]; dup {
		r.duplicate(what, name, at, first)
		return false
	}
	seen[name] = at
	return true
}

func (l *loader) decoder(source *taskSource) *decoder {
	return &decoder{report: l.report, file: l.file, budget: l.budget, source: source}
}

func (s *taskSource) decoder(in *Instance, r *report) *decoder {
	return &decoder{report: r, file: s.group.job.file, budget: new(budget), source: s, instance: in}
}
