package jobspec

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
)

const (
	// shortestHidden is the length below which a value is hidden only where it is quoted.
	// Hiding "1" everywhere would garble a message, and so give the value away.
	shortestHidden = 4

	// shortestHiddenLine is that for one line of a longer value.
	shortestHiddenLine = 8

	detailsLeftOut = "The value is computed from a sensitive variable, so the details are left out."
)

// Sensitive is the values of a file's sensitive variables, and what its jobs compute
// from them. A nil one has none.
type Sensitive struct {
	values    map[string]bool
	arguments []*attr // those whose diagnostics may quote their value
	settings  bool
	names     []string // of jobs, groups and tasks

	once  sync.Once
	hider *strings.Replacer
}

// Hide replaces each value in a text with [Mask], also where it is quoted as Go or JSON would.
func (s *Sensitive) Hide(text string) string {
	if s == nil {
		return text
	}
	s.once.Do(func() {
		forms := map[string]string{}
		for value := range s.values {
			// Masking the name of a task would only tell that it is also a password.
			if slices.ContainsFunc(s.names, func(name string) bool { return strings.Contains(name, value) }) && len(value) >= shortestHidden {
				continue
			}
			if len(value) < shortestHidden {
				forms[strconv.Quote(value)] = strconv.Quote(Mask)
				continue
			}
			encoded, _ := json.Marshal(value) // a string always can be
			forms[value] = Mask
			for _, quoted := range []string{strconv.Quote(value), strconv.QuoteToASCII(value), string(encoded)} {
				forms[quoted[1:len(quoted)-1]] = Mask
			}
		}
		var pairs []string
		longestFirst := func(a, b string) int { return cmp.Or(cmp.Compare(len(b), len(a)), cmp.Compare(a, b)) }
		for _, form := range slices.SortedFunc(maps.Keys(forms), longestFirst) {
			pairs = append(pairs, form, forms[form])
		}
		s.hider = strings.NewReplacer(pairs...)
	})
	return s.hider.Replace(text)
}

// In reports whether a text is one of the values, or holds one.
func (s *Sensitive) In(text string) bool { return s != nil && (s.values[text] || s.Hide(text) != text) }

// Covers reports whether s has every value of another.
func (s *Sensitive) Covers(other *Sensitive) bool {
	for value := range other.values {
		if !s.values[value] {
			return false
		}
	}
	return true
}

// InSettings reports whether a number, a duration, a bool or a choice is sensitive.
// Those are not kept as they were written, so Hide cannot find them.
func (s *Sensitive) InSettings() bool { return s != nil && s.settings }

func (s *Sensitive) add(value string) {
	if strings.TrimSpace(value) == "" {
		return
	}
	s.values[value] = true
	for line := range strings.Lines(value) {
		if line = strings.TrimSpace(line); len(line) >= shortestHiddenLine || line == strings.TrimSpace(value) {
			s.values[line] = true
		}
	}
}

// addDifference adds the parts of a value that its masked form lacks.
func (s *Sensitive) addDifference(v, masked cty.Value) {
	switch {
	case !v.IsKnown() || v.IsNull() || v.RawEquals(masked):
	case v.Type() == cty.Number:
		s.add(v.AsBigFloat().Text('f', -1))
	case v.Type() == cty.String && masked.Type() == cty.String && masked.IsKnown() && !masked.IsNull():
		for _, part := range maskedParts(v.AsString(), masked.AsString()) {
			s.add(part)
		}
	case v.Type() == cty.String:
		s.add(v.AsString())
	case v.CanIterateElements():
		for key, item := range v.Elements() {
			maskedItem, ok := element(masked, key)
			if isMap(v) && (!ok || !masked.IsKnown()) {
				s.add(key.AsString())
			}
			s.addDifference(item, maskedItem)
		}
	}
}

// maskedParts returns the parts of text for which masked has a Mask, or else all of it.
func maskedParts(text, masked string) (parts []string) {
	public := strings.Split(masked, Mask)
	rest, starts := strings.CutPrefix(text, public[0])
	rest, ends := strings.CutSuffix(rest, public[len(public)-1])
	if len(public) == 1 || !starts || !ends {
		return []string{text}
	}
	for _, between := range public[1 : len(public)-1] {
		part, after, found := strings.Cut(rest, between)
		if !found {
			return []string{text}
		}
		parts, rest = append(parts, part), after
	}
	return append(parts, rest)
}

// conceal takes the file's sensitive values out of diagnostics, in place.
func (f *file) conceal(diags Diagnostics) Diagnostics {
	s := f.sensitive
	if s == nil {
		return diags
	}
	for i, d := range diags {
		about := func(a *attr) bool {
			aboutName := slices.ContainsFunc(a.expr.refs, func(ref reference) bool { return ref.kind == toRuntime && ref.rng == d.Range })
			return d.Range.Filename == a.rng.Filename && a.rng.ContainsOffset(d.Range.Start.Byte) && !aboutName
		}
		if slices.ContainsFunc(s.arguments, about) {
			d.Summary, d.Detail = d.Rule.Title, detailsLeftOut
		} else if d.Detail = s.Hide(d.Detail); s.In(d.Summary) {
			d.Summary = d.Rule.Title
		}
		diags[i] = d
	}
	return diags
}

// blank overwrites a range of a text, and keeps its lines.
func blank(text []byte, at hcl.Range) {
	for i := at.Start.Byte; i < at.End.Byte; i++ {
		if text[i] != '\n' {
			text[i] = '*'
		}
	}
}

var (
	topLevelBlock = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?m)^[ \t]*(job|variables?|locals)\b[^=\n]*?("|\{)`)
	})
	defaultValue = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\bdefault\b[ \t]*=?[ \t]*`) })
)

// withoutDefaults blanks, in a text that does not parse, all that may be the default
// of a sensitive variable.
func withoutDefaults(src []byte) []byte {
	shown, end := bytes.Clone(src), len(src)
	if _, rest, found := bytes.Cut(src, []byte(`"default"`)); found && isJSON(src) && bytes.Contains(src, []byte("sensitive")) {
		blank(shown, hcl.Range{Start: hcl.Pos{Byte: end - len(rest)}, End: hcl.Pos{Byte: end}})
	}
	for _, header := range slices.Backward(topLevelBlock().FindAllSubmatchIndex(src, -1)) {
		block := src[header[0]:end]
		if at := defaultValue().FindIndex(block); at != nil && string(src[header[2]:header[3]]) == "variable" && bytes.Contains(block, []byte("sensitive")) {
			blank(shown, hcl.Range{Start: hcl.Pos{Byte: header[0] + at[1]}, End: hcl.Pos{Byte: end}})
		}
		end = header[0]
	}
	return shown
}

// Excerptable returns the text that the diagnostics of [Format] point into, as far as it
// may be shown. It is nil for a variable file, whose lines are likely to hold secrets.
func Excerptable(saved []byte) []byte {
	if src, _ := cleanText(saved, "", new(report)); topLevelBlock().Match(src) || jsonJobShape().Match(src) {
		return withoutDefaults(src)
	}
	return nil
}
