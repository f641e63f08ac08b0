package dialect

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/hashicorp/go-envparse"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

type vars = map[string]string

// renderEnv renders an env template in which $v is a variable's item that holds value.
func renderEnv(t testing.TB, text, value string) (vars, error) {
	t.Helper()
	w := world{"var p": {Variable: &query.Var{Items: vars{"PW": value}}}}
	out, err := mustParse(t, `{{ $v := (nomadVar "p").PW }}`+text).Render(Input{AsEnv: true, Read: w.read})
	return out.Env, err
}

// waysToWrite gives for each template what PW is, with V for the value.
var waysToWrite = [][2]string{
	{`PW={{ $v }}`, "V"},
	{`PW="{{ $v }}"`, "V"},
	{`PW='{{ $v }}'`, "V"},
	{"\r\n \texport  PW = {{ $v }} \t\r\n\r\n", "V"},
	{"# {{ $v }}\nPW={{ $v }} # {{ $v }}\n", "V"},
	{`PW=a://{{ $v }}:{{ $v.Value }} b"#{{ $v }}\t"'\{{ $v }}'`, "a://V:V b#V\t\\V"},
	{`PW={{ $v }} {{ $v }}`, "V V"},
	{"PW=\n{{- $v -}}\n", "V"},
	{`{{ range nomadVar "p" }}{{ .Key }}={{ .Value }}{{ "\n" }}{{ end }}`, "V"},
	{"{{ range $k, $x := nomadVar \"p\" }}\nexport {{ $k | toUpper }}=\"{{ $x }}\"\n{{ end }}", "V"},
	{`{{ range (nomadVar "p").Tuples }}P{{ slice .K 1 }}={{ .V }}{{ println }}{{ end }}`, "V"},
	{`{{ define "line" }}PW={{ . }}{{ end }}{{ template "line" $v }}`, "V"},
	{`{{ define "line" }}PW={{ . }}{{ end }}{{ executeTemplate "line" $v }}`, "V"},
	{`{{ define "part" }}<{{ . }} #>{{ end }}PW={{ executeTemplate "part" $v }}`, "<V #>"},
	{`{{ scratch.Set "k" $v }}PW={{ scratch.Get "k" }}`, "V"},
	{`PW={{ $v | toJSON }}`, "V"},
	{`PW={{ toUnescapedJSON $v }}# why`, "V"},
	{`PW="{{ $v | toJSON }}"`, "V"},
	{`PW={{ $v | toYAML }}`, "V"},
	{`PW={{ $v | sprig_quote }}`, "V"},
	{`PW={{ $v | sprig_squote }}`, "V"},
	{`PW={{ $v | sprig_toJson | trimSpace }}`, "V"},
	{`PW={{ $v | toJSON | parseJSON }}`, "V"},
	{`{{ $q := toJSON $v }}PW={{ or $q "x" }}`, "V"},
	{`{{ scratch.Set "k" (toJSON $v) }}PW={{ scratch.Get "k" }}`, "V"},
	{`PW={{ printf "%q" $v }}`, "V"},
	{`PW={{ printf "\"%s\"" $v }}`, "V"},
	{`PW={{ printf "%s # it's %v" $v $v }}`, "V # it's V"},
	{`PW={{ printf "%s\n%s" $v $v }}`, "V\nV"},
	{`PW={{ println $v }}`, "V"},
	{`{{ printf "%s=%s\n" "PW" $v }}`, "V"},
	{`{{ printf "export %s=%q" "PW" $v }}`, "V"},
	{`{{ printf "PW=%s" (toJSON $v) }}`, "V"},
	{`{{ $v | printf "PW='%s'" }}`, "V"},
	{`{{ print "PW=" $v "\n" }}`, "V"},
	{`PW={{ $v }}{{ print "\n" }}{{ $end := "\n" }}PW={{ $v }}{{ $end }}`, "V"},
	{`{{ "PW=" }}{{ $v }}`, "V"},
}

func checkArrives(t testing.TB, way [2]string, value string) {
	t.Helper()
	env, err := renderEnv(t, way[0], value)
	must.NoError(t, err, must.Sprintf("%s with %q", way[0], value))
	must.Eq(t, vars{"PW": strings.ReplaceAll(way[1], "V", value)}, env, must.Sprintf("%s with %q", way[0], value))
}

func TestAPrintedValueArrivesByteForByte(t *testing.T) {
	awkward := []string{"#", " #", " ", "\t", "\n", "\r\n", "\r", `"`, "'", `\`, `\n`, `\u0041`, "=", "\nX=1\n", "export ", "$A", "{{", "%s", "\x1b", "\x7f", "\ufeff", "\u2028", "\u00a0", "e\u0301", "😀", "a", "1"}
	random := rand.New(rand.NewPCG(1, 2))
	for _, way := range waysToWrite {
		for _, value := range append(awkward, "", `"a"`, strings.Repeat("<", 16<<10)) {
			checkArrives(t, way, value)
		}
		for range 100 {
			var value strings.Builder
			for range random.IntN(8) {
				value.WriteString(awkward[random.IntN(len(awkward))])
				value.WriteRune(1 + random.Int32N(0x100)*random.Int32N(2)*random.Int32N(0x100))
			}
			checkArrives(t, way, value.String())
		}
	}
}

const envText = "A=1\n# comment\n\nexport B = \"x\\ny\" # why\nC='\"'\nD=\nA=2\ndb/log.max-size=é# why"

func TestWholeLinesAreReadAlikeWhereverTheyComeFrom(t *testing.T) {
	want := vars{"A": "2", "B": "x\ny", "C": `"`, "D": "", "db/log.max-size": "é"}
	for _, lines := range []string{envText, envText + "\n", "\uFEFF" + strings.ReplaceAll(envText, "\n", "\r\n")} {
		for _, text := range []string{lines, "{{ $v }}", "  {{ $v }} # more\n", `{{ printf "%s\n" $v }}`, "{{ $v }}\n{{ $v }}"} {
			env, err := renderEnv(t, text, lines)
			must.NoError(t, err)
			must.Eq(t, want, env)
		}
	}
}

func TestEncodedTextInAValue(t *testing.T) {
	for _, c := range [][3]string{
		{`PW={{ sprig_dict "k" $v | toJSON }}`, "a#", `{"k":"a#"}`},
		{`PW='{{ sprig_dict "k" $v | toJSON }}'`, "a'", `{"k":"a'"}`},
		{`PW={{ sprig_dict "k" $v | toJSON | toJSON }}`, "a", `{"k":"a"}`},
		{`PW='{{ toJSON $v }}'`, "a", `"a"`},
		{`PW={{ toJSON $v | toUpper }}`, "a#", "A#"},
		{`PW={{ toJSON $v | base64Encode }}`, "a", "ImEi"},
		{`PW={{ 80 | sprig_quote }}`, "", "80"},
		{`PW={{ "\"a\" #" }}`, "", `"a" #`},
		{`PW="{{ $v | replaceAll "\n" "\\n" }}"`, "a\nb", "a\nb"},
		{`PW={{ $v | replaceAll "\n" "\\n" }}`, "a\nb", `a\nb`},
		{"{{ $v -}}\nPW=b", "PW=a\n", "b"},
	} {
		env, err := renderEnv(t, c[0], c[1])
		must.NoError(t, err, must.Sprint(c[0]))
		must.Eq(t, vars{"PW": c[2]}, env, must.Sprint(c[0]))
	}
}

func TestEnvErrorsGiveTheTemplatesLineAndNothingOnIt(t *testing.T) {
	for _, c := range [][3]string{
		{"ZZ", "", "Expected KEY=VALUE"},
		{"Z%=Z", "", "A name may"},
		{`K=Z"Z`, "", "unmatched quote"},
		{`K="\Z"`, "", "invalid escape"},
		{`K="\ud83d"`, "", "invalid escape"},
		{`K="\{{ $v }}"`, "n", "invalid escape"},
		{`K="Z\u0000"`, "", "NUL"},
		{`K={{ $v }}`, "Z\x00", "NUL"},
		{`K={{ $v | toJSON }}`, "Z\xff", "UTF-8"},
		{`K={{ $v }}`, strings.Repeat("Z", 128<<10), "longer than"},
		{`K=#{{ $v }}`, "Z", "unclear"},
		{`K={{ $v }}/#/Z`, "Z", "unclear"},
		{`K="{{ $v | replaceAll "\n" "\\n" }}"`, "Z\\t\n", "unclear"},
		{`{{ $v }}=1`, "Z=1\nZ", "A name may"},
		{`{{ $v }}=1`, "#Z", "A name may"},
		{`{{ $v }}_B=1`, "Z=1\n", "A name may"},
		{`A_{{ $v }}`, "Z=1", "A name may"},
		{`{{ $v }}`, "Z=1\nZ", "In line 2 of what this action prints"},
		{`K={{ (nomadVar "p").typo | toJSON }}`, "Z", `No value for key "typo"`},
	} {
		_, err := renderEnv(t, "A={{ \"1\\n2\\n\" }}\r\n"+c[0]+"\nB=1", c[1])
		must.ErrorContains(t, err, c[2], must.Sprint(c[0]))
		must.StrHasPrefix(t, "line 2, ", err.Error())
		must.False(t, strings.ContainsAny(err.Error(), "Z%"))
	}
}

// Nomad's parser is the judge of lines that no action has a part in.
func FuzzEnv(f *testing.F) {
	for _, seed := range []string{envText, "A=1\nexport B = \"x\\ny\" ' z'#c", "\uFEFFA=\"\\ud83d\\ude00\"\r\n", "\xff\xfeA\x00", "=", `A="\u12`} {
		f.Add(seed, uint8(len(seed)))
	}
	f.Fuzz(func(t *testing.T, text string, way uint8) {
		if utf8.ValidString(text) && !strings.Contains(text, "\x00") && len(text) < 16<<10 {
			checkArrives(t, waysToWrite[int(way)%len(waysToWrite)], text)
		}
		env, err := renderEnv(t, "{{ $v }}", text)
		for name, value := range env {
			must.RegexMatch(t, envName, name)
			must.StrNotContains(t, value, "\x00")
		}
		// It cuts a last character of several bytes, and drops blanks before empty quotes at a comment.
		comparable := !strings.ContainsFunc(text, func(c rune) bool { return c > '~' || c < ' ' && c != '\n' }) &&
			!strings.Contains(text, `\u`) && !strings.Contains(text, `""`) && !strings.Contains(text, "''")
		if want, refused := envparse.Parse(strings.NewReader(text)); comparable && refused == nil {
			must.NoError(t, err)
			must.Eq(t, want, env)
		}
	})
}
