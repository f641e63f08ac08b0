package dialect

import (
	"strings"

	"github.com/reconcile/reconcile/jobspec"
)

// RuleSyntax is the rule of a text that does not parse.
var RuleSyntax = jobspec.NewRule("invalid-template-syntax", "Invalid template syntax")

var (
	ruleArgumentCount   = jobspec.NewRule("wrong-number-of-arguments", "Wrong number of arguments")
	ruleEnv             = jobspec.NewRule("invalid-env-template", "Invalid env template")
	ruleTooDeep         = jobspec.NewRule("the-template-is-nested-too-deeply", "The template is nested too deeply")
	ruleTooLarge        = jobspec.NewRule("the-template-is-larger-than-4-mib", "The template is larger than 4 MiB")
	ruleTooManyActions  = jobspec.NewRule("the-template-has-more-than-20000-actions", "The template has more than 20000 actions")
	ruleUndefined       = jobspec.NewRule("template-is-not-defined", "Template is not defined")
	ruleUnknownFunction = jobspec.NewRule("unknown-function", "Unknown function")
	ruleUnsupported     = jobspec.NewRule("function-is-not-supported", "Function is not supported")
)

// queryRule is the rule of a query that a function does not take. It is named for the function.
func queryRule(function string) jobspec.Rule {
	return jobspec.Rule{ID: strings.ReplaceAll(strings.ToLower(function), "_", "-"), Title: function}
}
