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
	{`{{ sprig_list "PW" $v | sprig_join "=" }}`, "V"},
	{`{{ sprig_cat "PW=" $v }}`, "V"},
	{`{{ "PW=@:@" | replaceAll "@" $v }}`, "V:V"},
	{`{{ sprig_list "PW=\"x\"" (printf "PW=%q" $v) | join "\n" | trimSpace }}`, "V"},
	{`{{ sprig_append (sprig_list) (print "PW=" $v) | join "\n" }}`, "V"},
	{`{{ define "line" }}{{ . }}{{ end }}{{ executeTemplate "line" (print "PW=" $v) }}`, "V"},
	{`{{ keyOrDefault "" (print "PW=" $v) }}`, "V"},
	{`PW={{ $v | sprig_default "" | replaceAll "\"\x00" "" }}`, "V"},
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

func TestALineThatAFunctionBuildsArrivesWholeOrFails(t *testing.T) {
	same := func(s string) string { return s }
	for text, change := range map[string]func(string) string{
		`{{ printf "PW=%s\n" $v | sprig_trim }}`:                                   same,
		`{{ printf "PW=%s" $v | indent 2 }}`:                                       same,
		`{{ printf "PW=%s" $v | sprig_nindent 2 | trimSpace }}`:                    same,
		`{{ printf "pw=%s" $v | toUpper }}`:                                        strings.ToUpper,
		`{{ printf "pw=%s" $v | toUpper | trimSpace | print }}`:                    strings.ToUpper,
		`{{ printf "PW=%s" $v | base64Encode | base64Decode }}`:                    same,
		`{{ printf "PW=%s" $v | printf "%40s" }}`:                                  same,
		`{{ printf "%*sPW=%s" 2 "" $v }}`:                                          same,
		`{{ printf (print "PW=" $v "%s") "" }}`:                                    same,
		`{{ slice (print "xPW=" $v) 1 }}`:                                          same,
		`{{ $v | regexReplaceAll "^" "PW=" }}`:                                     same,
		`{{ print "PW:" $v | trimPrefix "x" | replaceAll "PW:" "PW=" }}`:           same,
		`{{ $line := "PW=\"@\"" }}{{ $line | replaceAll "@" $v }}`:                 same,
		"{{ sprig_cat \"#\" $v }}\nPW={{ $v }}":                                    same,
		"{{ range print \"PW=\" $v | sprig_splitList \"\\n\" }}{{ . }}\n{{ end }}": same,
	} {
		for i, value := range []string{"plain", "a b", "abc#def", "x\nINJ=1", "x\n", " x ", `"x"`, `a\tb`, "it's", "a #b="} {
			env, err := renderEnv(t, "\n"+text, value)
			if i >= 2 && err != nil {
				must.StrHasPrefix(t, "line 2, ", err.Error())
				continue
			}
			must.NoError(t, err, must.Sprint(text))
			must.Eq(t, vars{"PW": change(value)}, env, must.Sprintf("%s with %q", text, value))
		}
	}

	out := mustRender(t, `{{ sprig_expandenv "PW=$A" }}`, Input{AsEnv: true, Env: vars{"A": "a#\nINJ=1"}})
	must.Eq(t, vars{"PW": "a#\nINJ=1"}, out.Env)
}

const envText = "A=1\n# comment\n\nexport B = \"x\\ny\" # why\nC='\"'\nD=\nA=2\ndb/log.max-size=é# why"

func TestWholeLinesAreReadAlikeWhereverTheyComeFrom(t *testing.T) {
	want := vars{"A": "2", "B": "x\ny", "C": `"`, "D": "", "db/log.max-size": "é"}
	for _, lines := range []string{envText, envText + "\n", "\uFEFF" + strings.ReplaceAll(envText, "\n", "\r\n")} {
		for _, text := range []string{lines, "{{ $v }}", "  {{ $v }} # more\n", `{{ printf "%s\n" $v }}`, "{{ $v }}\n{{ $v }}",
			`{{ $v | trimPrefix "\uFEFF" | indent 2 }}`, `{{ $v | replaceAll "D=" "D =" }}`, `{{ $v | sprig_default "X=1" }}`, `{{ print (base64Encode $v) "\n" | base64Decode }}`,
			`{{ printf "A=0\n%s\n%s" (trimPrefix "\uFEFF" $v) "" | trimSpace }}`, `{{ sprig_list "A=0" (trimPrefix "\uFEFF" $v) | join "\n" }}`, "{{ range split \"\\n\" $v }}{{ . }}\n{{ end }}",
		} {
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
		{`PW='{{ "\"a\" #" }}'`, "", `"a" #`},
		{`PW={{ $v | sprig_default "{\"a\":1}" }}`, "", `{"a":1}`},
		{`PW={{ $v | sprig_default "\"a\"" }}`, `"b"`, `"b"`},
		{`P{{ $v }}`, `W="a#" # why`, "a#"},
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
		{`A_{{ $v }}`, "Z=1\nZZ=2", "belongs to each line"},
		{`A_{{ $v }}A_{{ $v }}`, "Z=1", "the last thing on its line"},
		{`{{ printf "k=%s" $v | toUpper }}`, "z#z", "function has built this line"},
		{`K={{ $v | sprig_default "\"Z Z\"" }}`, "", "quote in the template's string"},
		{`K={{ $v | sprig_default "'z'" | toUpper }}`, "", "quote in the template's string"},
		{`K={{ or $v "'Z'" }}`, "", "quote in the template's string"},
		{`K={{ keyOrDefault "" "'Z'" }}`, "", "quote in the template's string"},
		{`K={{ "\"" }}{{ $v }}{{ "\"" }}`, "Z", "quote in the template's string"},
		{`{{ $q := "'" }}K={{ print $q $v $q }}`, "Z", "quote in the template's string"},
		{`K={{ sprig_list "'" $v "'" | join "" }}`, "Z", "quote in the template's string"},
		{`K={{ "'@'" | replaceAll "@" $v }}`, "Z", "quote in the template's string"},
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
			must.RegexMatch(t, envName(), name)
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
