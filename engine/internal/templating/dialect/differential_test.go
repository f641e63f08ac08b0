package dialect

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"text/template"

	"github.com/shoenig/test/must"
)

// difference is one way in which the evaluator departs from text/template on purpose.
type difference struct {
	why, example, ours string

	// refusal matches the error of text/template. Without one, the generator avoids the case.
	refusal string
}

var differences = []difference{
	{"a float prints in full", `{{ 52428800.0 }}`, "52428800", ""},
	{"a key below a missing one is missing too, so that it can be tested", `{{ if .none.a }}x{{ end }}`, "", `nil pointer evaluating`},
	{"any integer serves for any other", `{{ .r.Twice .i64 }}`, "5", `expected int; got u?int`},
	{"slice takes a position from a map", `{{ slice "abc" .i64 }}`, "c", `cannot index slice/array with type interface`},
}

// generator makes templates that are mostly well typed, and data for them.
type generator struct {
	*rand.Rand
	variables []string
	loops     int
}

func pick[T any](g *generator, from ...T) T { return from[g.IntN(len(from))] }

type record struct {
	Name string
	Size int
}

func (r record) Twice(n int) int { return 2*n + r.Size }

func (g *generator) data() map[string]any {
	word := func() string { return pick(g, "", "a", "ab", "<é&>", `"q"`, "x y") }
	list, dict := []any{}, map[string]any{"m": map[string]any{"a": word()}}
	for range g.IntN(4) {
		list = append(list, pick[any](g, word(), g.IntN(3), true, []any{word()}))
		dict[pick(g, "a", "ab", "b")] = pick[any](g, word(), g.IntN(3), map[string]any{"a": word()})
	}
	return map[string]any{
		"s": word(), "i": g.IntN(5) - 1, "i64": int64(g.IntN(3)), "u": uint8(g.IntN(3)), "f": float64(g.IntN(5)) / 2, "b": g.IntN(2) == 0,
		"list": list, "words": []string{word(), word()}, "dict": dict, "texts": map[string]string{"a": word(), "b": word()},
		"r": record{word(), g.IntN(3)}, "none": nil,
	}
}

// forms gives the expressions of each type. A capital between % signs is another expression.
var forms = map[byte][]string{
	'S': {`""`, `"a"`, "`b\\`", `$.s`, `$.r.Name`, `$.texts.a`, `$.texts.z`, `(print %A% %A%)`, `(%A% | println)`, `(printf "%v|%5s|%q" %A% %S% %I%)`,
		`(html %A%)`, `(js %A% %A%)`, `(urlquery %S%)`, `(slice %S% %P%)`, `(index $.words %I%)`, `(index $.texts %S%)`},
	'I': {`0`, `1`, `2`, `-1`, `0x2`, `'\x01'`, `$.i`, `$.i64`, `$.u`, `$.r.Size`, `(len %C%)`, `(%S% | len)`, `($.r.Twice %P%)`},
	'P': {`0`, `1`, `1`, `2`, `$.r.Size`, `(len %C%)`}, // an int
	'F': {`0.0`, `1.5`, `1e0`, `$.f`},
	'B': {`true`, `false`, `$.b`, `(not %A%)`, `(eq %S% %S% %S%)`, `(eq %I% %I%)`, `(ne %B% %B%)`, `(lt %I% %I%)`, `(%S% | le %S%)`, `(gt %F% %F%)`, `(ge %I% %I%)`},
	'C': {`$.list`, `$.words`, `$.dict`, `$.texts`, `(slice $.list %P%)`, `(slice $.words %P% %P%)`},
	'A': {`.`, `$.r`, `$.none`, `$.absent`, `$.dict.a`, `$.dict.m.a`, `$.dict.m.z`, `.a`, `%S%`, `%S%`, `%I%`, `%I%`, `%F%`, `%B%`, `%C%`, `(and %A% %A%)`, `(or %A% %A% %A%)`, `(%A% | or %A%)`,
		`(index $.dict %S%)`, `(index $.list %I%)`},
}

var hole = regexp.MustCompile(`%[A-Z]%`)

func (g *generator) expression(kind byte, depth int) string {
	if g.IntN(25) == 0 {
		kind = 'A'
	}
	if kind == 'A' && len(g.variables) > 0 && g.IntN(3) == 0 {
		return pick(g, g.variables...)
	}
	form := pick(g, forms[kind]...)
	for depth <= 0 && hole.MatchString(form) {
		form = pick(g, forms[kind]...)
	}
	return hole.ReplaceAllStringFunc(form, func(h string) string { return g.expression(h[1], depth-1) })
}

func (g *generator) block(depth int) string {
	defer func(outer int) { g.variables = g.variables[:outer] }(len(g.variables))
	var b strings.Builder
	for range 1 + g.IntN(3) {
		b.WriteString(g.statement(depth))
	}
	return b.String()
}

func (g *generator) statement(depth int) string {
	action := func(text string) string { return pick(g, "{{", "{{ ", "{{- ") + text + pick(g, "}}", " }}", " -}}") }
	value := g.expression('A', 3)
	switch choice := g.IntN(12); {
	case choice == 0:
		return pick(g, " a ", "\n", "}} ", "{{/* c */}}")
	case choice == 1:
		g.variables = append(g.variables, pick(g, "$x", "$y"))
		return action(g.variables[len(g.variables)-1] + " := " + value)
	case choice == 2 && len(g.variables) > 0:
		return action(pick(g, g.variables...) + " = " + value)
	case choice == 3 && g.loops > 0:
		return action("if "+value) + action(pick(g, "break", "continue")) + action("end")
	case choice == 4:
		return action(`template "t" ` + value)
	case choice < 8 || depth == 0:
		return action(value)
	case choice < 10:
		word := pick(g, "if ", "with ")
		return action(word+value) + g.block(depth-1) + pick(g, "", action("else")+g.block(depth-1), action("else "+word+g.expression('A', 1))+g.block(depth-1)) + action("end")
	}
	outer, over, otherwise := len(g.variables), g.expression(pick[byte](g, 'C', 'C', 'I'), 2), pick(g, "", action("else")+g.block(depth-1))
	if names := pick(g, nil, []string{"$x"}, []string{"$k", "$y"}); names != nil {
		g.variables, over = append(g.variables, names...), strings.Join(names, ", ")+" := "+over
	}
	g.loops++
	body := g.block(depth - 1)
	g.loops, g.variables = g.loops-1, g.variables[:outer]
	return action("range "+over) + body + otherwise + action("end")
}

// bothRender evaluates a text with the settings that are Nomad's defaults.
func bothRender(t *testing.T, text string, data any) (theirs, ours string, theirErr, ourErr error) {
	var want strings.Builder
	theirErr = template.Must(template.New("").Option("missingkey=zero").Parse(text)).Execute(&want, data)
	parsed := mustParse(t, text)
	r := newRun(parsed, Input{AllowMissingKeys: true})
	ourErr = r.execute(parsed.trees[rootName], data)
	return want.String(), string(r.out), theirErr, ourErr
}

func TestGeneratedTemplatesRenderAsInTextTemplate(t *testing.T) {
	const rounds = 3000
	g := &generator{Rand: rand.New(rand.NewPCG(1, 2))}
	var refusals []string
	for _, d := range differences {
		theirs, ours, theirErr, err := bothRender(t, d.example, map[string]any{"r": record{Size: 1}, "i64": int64(2), "none": nil})
		must.NoError(t, err, must.Sprint(d.why))
		must.Eq(t, d.ours, ours, must.Sprint(d.why))
		if d.refusal == "" {
			must.NotEq(t, theirs, ours, must.Sprint(d.why))
			continue
		}
		must.RegexMatch(t, regexp.MustCompile(d.refusal), fmt.Sprint(theirErr), must.Sprint(d.why))
		refusals = append(refusals, d.refusal)
	}
	deliberate := regexp.MustCompile(strings.Join(refusals, "|"))

	alike, excused := 0, 0
	for range rounds {
		text, data := `{{ define "t" }}[{{ . }}{{ $ }}]{{ end }}`+g.block(2), g.data()
		theirs, ours, theirErr, ourErr := bothRender(t, text, data)
		switch {
		case theirErr != nil && deliberate.MatchString(theirErr.Error()):
			excused++
			must.StrHasPrefix(t, theirs, ours, must.Sprint(text))
		case (theirErr == nil) != (ourErr == nil) || theirs != ours:
			t.Fatalf("%s\nwith %v\ntext/template: %q, %v\nours: %q, %v", text, data, theirs, theirErr, ours, ourErr)
		case theirErr == nil:
			alike++
		}
	}
	t.Logf("of %d templates, %d rendered alike and %d met a deliberate difference", rounds, alike, excused)
	must.Greater(t, rounds/2, alike)
	must.Less(t, rounds/10, excused)
}
