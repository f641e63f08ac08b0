package jobspec

import (
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/hashicorp/hcl/v2"
)

// Rule is a kind of diagnostic.
type Rule struct {
	// ID is a fixed code, as "unknown-function". Users write it in comments and
	// scripts, so it never changes.
	ID string

	// Title is for people, and may be reworded. It holds nothing from a job.
	Title string
}

// ruleIDs is complete before main starts, and does not change after that.
var ruleIDs []string

// NewRule declares a rule, so that --ignore and comments may name it. Call it only to
// set a package-level variable, in the file that reports the rule.
func NewRule(id, title string) Rule {
	ruleIDs = append(ruleIDs, id)
	return Rule{id, title}
}

// The rules that the engine's checks report too.
var (
	RuleDependencyCycle        = NewRule("dependency-cycle", "Dependency cycle")
	RuleSensitiveName          = NewRule("sensitive-value-in-a-name", "Sensitive value in a name")
	RuleTooManyErrors          = NewRule("too-many-errors", "Too many errors")
	RuleUnknownRuntimeVariable = NewRule("unknown-run-time-variable", "Unknown run-time variable")
)

// The rules that several files report.
var (
	ruleDurationTooShort          = NewRule("duration-too-short", "Duration too short")
	ruleExpressionTooLarge        = NewRule("expression-too-large", "Expression too large")
	ruleFileTooLarge              = NewRule("file-too-large", "File too large")
	ruleInvalidForEach            = NewRule("invalid-for-each", "Invalid for_each")
	ruleInvalidName               = NewRule("invalid-name", "Invalid name")
	ruleInvalidValue              = NewRule("invalid-value", "Invalid value")
	ruleMissingArgument           = NewRule("missing-argument", "Missing argument")
	ruleNestedTooDeeply           = NewRule("nested-too-deeply", "Nested too deeply")
	ruleNumberOutOfRange          = NewRule("number-out-of-range", "Number out of range")
	ruleSettingHasNoEffect        = NewRule("setting-has-no-effect", "Setting has no effect")
	ruleUnexpectedBlock           = NewRule("unexpected-block", "Unexpected block")
	ruleUnknownArgument           = NewRule("unknown-argument", "Unknown argument")
	ruleUnknownBlock              = NewRule("unknown-block", "Unknown block")
	ruleUnknownTask               = NewRule("unknown-task", "Unknown task")
	ruleUnknownVariable           = NewRule("unknown-variable", "Unknown variable")
	ruleValueNotKnownUntilRunTime = NewRule("value-not-known-until-run-time", "Value not known until run time")
)

// Errorf returns an error of the rule, with the formatted text as its detail.
func (r Rule) Errorf(at hcl.Range, format string, args ...any) Diagnostic {
	return r.diagnostic(SeverityError, at, fmt.Sprintf(format, args...))
}

// Warnf is like [Rule.Errorf], for a warning.
func (r Rule) Warnf(at hcl.Range, format string, args ...any) Diagnostic {
	return r.diagnostic(SeverityWarning, at, fmt.Sprintf(format, args...))
}

// Notef is like [Rule.Errorf], for a note.
func (r Rule) Notef(at hcl.Range, format string, args ...any) Diagnostic {
	return r.diagnostic(SeverityNote, at, fmt.Sprintf(format, args...))
}

// Refusef is like [Rule.Errorf], for a warning that keeps the job from running.
func (r Rule) Refusef(at hcl.Range, format string, args ...any) Diagnostic {
	d := r.Warnf(at, format, args...)
	d.BlocksRun = true
	return d
}

func (r Rule) diagnostic(severity Severity, at hcl.Range, detail string) Diagnostic {
	return Diagnostic{Severity: severity, Rule: r, Summary: r.Title, Detail: detail, Range: at}
}

// hclRule makes a rule for an error of the HCL library. Those have no codes, so the ID
// is made of the library's summary, less what that has in quotes or after a colon.
func hclRule(d *hcl.Diagnostic) Rule {
	title := particulars().ReplaceAllString(d.Summary, "")
	words := strings.FieldsFunc(strings.ToLower(title), func(c rune) bool { return c == '_' || !isWordCharacter(c) })
	return Rule{ID: strings.Join(words, "-"), Title: title}
}

var particulars = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?s) ?"(\\.|[^"])*"|:.*`) })
