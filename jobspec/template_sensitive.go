package jobspec

import (
	"cmp"
	"slices"
	"strings"

	"github.com/zclconf/go-cty/cty"
)

// isTemplateData reports whether an argument is the text of a template. n may be nil.
func isTemplateData(n *node, a *attr) bool {
	return n != nil && n.name == "template" && a.name == "data"
}

// maskTemplates replaces the templates of a copied task with ones whose text is masked.
func (t *Task) maskTemplates(mask func(data *attr, text string) string) {
	inputs := slices.Clone(t.inputs)
	for i, in := range inputs {
		if template, ok := in.(*Template); ok {
			masked := *template
			masked.Data, inputs[i] = mask(template.data, template.Data), &masked
		}
	}
	t.setInputs(inputs)
}

var ruleSensitiveTemplateText = NewRule("sensitive-value-as-template-text", "Sensitive value would be read as template text")

// checkSensitiveData refuses a sensitive value that the template's parser would act on,
// and so not deliver as it was given.
func (d *decoder) checkSensitiveData(t *Template) {
	const advice = `Put it in env or meta, and read it with %s env "NAME" %s.`
	left, right := cmp.Or(t.LeftDelimiter, "{{"), cmp.Or(t.RightDelimiter, "}}")
	text, _, ok := d.source.textWith(t.data, func(s string) string { return s })
	if !ok {
		text = t.Data
	}
	masked, _, _ := d.source.textWith(t.data, nil)
	switch actions := strings.Count(text, left); {
	case actions > strings.Count(masked, left) && !d.source.actionsArePublic(t.data, left, actions):
		d.errorf(t.data.rng, ruleSensitiveTemplateText, "A sensitive value puts %s into data, where it would start an action. "+advice, left, left, right)
	case breaksOutOfString(text, masked, left, right):
		d.errorf(t.data.rng, ruleSensitiveTemplateText, "A sensitive value is in a string inside an action, and holds a character that would end or alter that string. "+advice, left, right)
	default:
		return
	}
	// What the template's own checks would say of the text follows from this error.
	t.Data, t.data.value, t.data.runtime = "", cty.DynamicVal, false
}

// actionsArePublic reports whether a text has its actions whatever the sensitive values
// hold, as when one of them only decides whether a part of the text is there.
func (s *taskSource) actionsArePublic(data *attr, left string, actions int) bool {
	// A value that brings a delimiter brings none without the delimiter's characters.
	plain, before, ok := s.textWith(data, func(value string) string {
		return strings.Map(func(c rune) rune {
			if strings.ContainsRune(left, c) {
				return ' '
			}
			return c
		}, value)
	})
	if !ok || strings.Count(plain, left) < actions {
		return false
	}
	// One that is decoded can bring a delimiter without holding it. This stand-in
	// passes for a number, but not for base64 or JSON.
	_, after, ok := s.textWith(data, func(string) string { return "01" })
	return ok && after <= before
}

// breaksOutOfString reports whether a masked part of a text lies in a string literal of an
// action, and holds what has a meaning there.
func breaksOutOfString(text, masked, left, right string) bool {
	public, parts := strings.Split(masked, Mask), maskedParts(text, masked)
	if len(parts) != len(public)-1 {
		return false
	}
	var inAction bool
	var quote byte
	for i, part := range parts {
		for rest := public[i]; rest != ""; {
			step := 1
			switch c := rest[0]; {
			case !inAction && strings.HasPrefix(rest, left):
				inAction, step = true, len(left)
			case !inAction:
			case quote == 0 && strings.HasPrefix(rest, right):
				inAction, step = false, len(right)
			case quote == 0 && (c == '"' || c == '`'):
				quote = c
			case quote == '"' && c == '\\':
				step = min(2, len(rest))
			case c == quote:
				quote = 0
			}
			rest = rest[step:]
		}
		if quote == '"' && strings.ContainsAny(part, "\"\\\n") || quote == '`' && strings.ContainsAny(part, "`\r") {
			return true
		}
	}
	return false
}
