package dialect

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"text/template"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

const canary = "s3cr3t-canary"

// world answers queries by their String. What it does not list has no answer yet.
type world map[string]query.Answer

func (w world) read(q query.Query) (query.Answer, bool) {
	a, ok := w[q.String()]
	return a, ok
}

func text(s string) query.Answer { return query.Answer{Text: []byte(s)} }

func vault(data string) query.Answer {
	return query.Answer{Secret: &query.Secret{LeaseDuration: 60, Data: json.RawMessage(data)}}
}

func sampleInput() Input {
	absent := query.Answer{Absent: true}
	now := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	return Input{Now: now, Env: map[string]string{"NAME": "web", "EMPTY": ""}, Read: world{
		"env PATH":           absent,
		"env X":              absent,
		"env UNSET":          absent,
		"file local/a":       text("<no value>"),
		"identity default":   text("jwt"),
		"certificate server": {Certificate: &query.Keypair{Cert: "c", Key: "k", CA: "a"}},
		"consul.key a":       text("1"),
		"consul.key secret":  text(canary),
		"consul.key gone":    absent,
		"consul.tree gone":   absent,
		"consul.tree app": {Pairs: []query.Pair{
			{Path: "app/port", Value: []byte("80")}, {Path: "app/"}, {Path: "app/db/"}, {Path: "app/db/host", Value: []byte("h")},
		}},
		"consul.service web": {Instances: []query.Instance{
			{ID: "b", Node: "n2", Address: "10.0.0.2", Port: 2, Status: "passing", Tags: []string{"z", "v1"}, Meta: map[string]string{"shard": "2"}},
			{ID: "a", Node: "n1", NodeAddress: "10.0.0.1", Port: 1, Status: "passing", Tags: []string{"v1"}},
			{ID: "c", Node: "n3", Status: "critical"},
		}},
		"consul.services":       {Catalog: []query.CatalogEntry{{Name: "web", Tags: []string{"b", "a"}}, {Name: "db"}}},
		"services":              {Catalog: []query.CatalogEntry{{Name: "api"}}},
		"service api":           {Registrations: []query.Registration{{ID: "1", Port: 1}, {ID: "2", Port: 2}, {ID: "3", Port: 3}}},
		"vault.read kv/db":      vault(`{"data":{"password":"` + canary + `","port":12345678,"null":null,"list":["a"]}}`),
		"vault.read gone":       absent,
		"vault.list kv":         {Names: []string{"b", "a/"}},
		"vault.list gone":       absent,
		"vault.pki pki/issue/x": vault(`{"certificate":"C","private_key":"K","issuing_ca":"A","ca_chain":["A","R"]}`),
		"vault.write token":     {Secret: &query.Secret{Auth: json.RawMessage(`{"client_token":"t"}`)}},
		"var app":               {Variable: &query.Var{Path: "app", Items: map[string]string{"user": `a"b`, "port": "80"}, Modified: now}},
		"var gone":              absent,
		"var.list":              {Variables: []query.Var{{Path: "b"}, {Path: "a"}}},
		"var.list gone":         {},
	}.read}
}

func mustParse(t testing.TB, text string) *Template {
	t.Helper()
	tmpl, errs := Parse(text, "", "")
	must.SliceEmpty(t, errs, must.Sprint(text, errs))
	return tmpl
}

func mustRender(t *testing.T, text string, in Input) Output {
	t.Helper()
	out, err := mustParse(t, text).Render(in)
	must.NoError(t, err, must.Sprint(text))
	return out
}

func renderError(t *testing.T, text string, in Input) Error {
	t.Helper()
	_, err := mustParse(t, text).Render(in)
	var e Error
	must.True(t, errors.As(err, &e), must.Sprintf("%s gave %v", text, err))
	return e
}

var examples = [][2]string{
	{``, ``},
	{`{{ file "local/a" }} {{ identity }} {{ identity "default" }}`, `<no value> jwt jwt`},
	{`{{ with certificate "server" }}{{ .Cert }}{{ .Key }}{{ .CA }}{{ end }}`, `cka`},
	{`{{ key "/a@dc2" }} {{ keyExists "a" }} {{ keyExists "gone" }} {{ keyOrDefault "gone" "d" }} {{ keyOrDefault "a" "d" }}`, `1 true false d 1`},
	{`{{ range ls "app" }}{{ .Key }}={{ .Value }} {{ .Path }}{{ end }}{{ range ls "gone" }}x{{ end }}`, `port=80 app/port`},
	{`{{ tree "app" | explode | toJSON }}`, `{"db":{"host":"h"},"port":"80"}`},
	{`{{ safeTree "app" | explode | toYAML }}`, "db:\n  host: h\nport: \"80\""},
	{`{{ tree "app" | explode | toTOML }}`, "port = \"80\"\n\n[db]\n  host = \"h\""},
	{`{{ range $d, $ps := tree "app" | byKey }}{{ $d }}:{{ range $ps }}{{ .Key }}{{ end }}{{ end }}`, `db:host`},
	{`{{ range service "web" }}{{ .Address }}:{{ .Port }} {{ end }}`, `10.0.0.1:1 10.0.0.2:2 `},
	{`{{ len (service "web|any") }} {{ len (service "web" "critical,warning") }}`, `3 1`},
	{`{{ range $t, $s := service "web" | byTag }}{{ $t }}={{ len $s }} {{ end }}`, `v1=2 z=1 `},
	{`{{ range $m, $s := service "web" | byMeta "shard|int" }}{{ $m }} {{ end }}`, `00000 00002 `},
	{`{{ range services }}{{ .Name }}:{{ .Tags | join "," }} {{ end }}{{ range nomadServices }}{{ .Name }}{{ end }}`, `db: web:a,b api`},
	{`{{ range nomadService "api" }}{{ .Port }}{{ end }} {{ len (nomadService 2 "alloc" "api") }}`, `123 2`},
	{`{{ with secret "kv/db" }}{{ .Data.data.port }} {{ add 1 .Data.data.port }} {{ .LeaseDuration }}{{ end }}`, `12345678 12345679 60`},
	{`{{ sprig_omit (secret "kv/db").Data.data "password" | toYAML }}`, "list:\n- a\n\"null\": null\nport: 12345678"},
	{`{{ secretExists "gone" }} {{ secretExists "kv/db" }} {{ secrets "kv/" }} {{ secrets "gone" }}`, `false true [a/ b] []`},
	{`{{ (secret "token" "").Auth.ClientToken }}`, `t`},
	{`{{ with pkiCert "pki/issue/x" "a=b" }}{{ .Cert }}{{ .Data.Key }}{{ .CA }}{{ join "" .CAChain }}{{ end }}`, "C\nK\nA\nA\nR\n"},
	{`{{ with nomadVar "app" }}{{ .user }} {{ .user | toJSON }} {{ .port.Value }} {{ parseInt .port }} {{ eq .port "80" }}{{ end }}`, `a"b "a\"b" 80 80 true`},
	{`{{ with nomadVar "app@default" }}{{ .Keys }} {{ range .Tuples }}{{ .K }}{{ end }} {{ .Parent.Path }} {{ .Metadata.ModifyTime.Time.Year }} {{ toJSON . }}{{ end }}`,
		`[port user] portuser app 2030 {"port":"80","user":"a\"b"}`},
	{`{{ nomadVarExists "gone" }} {{ range nomadVarList }}{{ . }}{{ .Path }}{{ end }}{{ nomadVarList "gone" }}`, `false aabb[]`},
	{`{{ env "NAME" }}{{ env "PATH" }}{{ sprig_env "PATH" }} {{ sprig_expandenv "$NAME$PATH" }} {{ envOrDefault "X" "d" }}{{ envOrDefault "EMPTY" "d" }}`, `web web d`},
	{`{{ timestamp }} {{ timestamp "unix" }} {{ sprig_now.Year }}`, `2030-01-02T03:04:05Z 1893553445 2030`},
	{`{{ 5 | subtract 2 }} {{ divide 2 5 }} {{ divide 2.0 5 }} {{ modulo 2 5 }} {{ multiply 2 3 }} {{ minimum 2 5 }} {{ maximum 2 5 }}`, `3 2 2.5 1 6 2 5`},
	{`{{ range loop 2 }}{{ . }}{{ end }} {{ range $i := loop 5 (parseInt "7") }}{{ $i }}{{ end }}`, `01 56`},
	{`{{ $l := split "," " a,b " }}{{ contains "a" $l }} {{ in $l "c" }} {{ contains "ell" "hello" }} {{ containsAll $l $l }} {{ containsNone $l $l }}`, `true false true true false`},
	{`{{ "a\n\nb" | indent 2 }}`, "  a\n\n  b"},
	{`{{ "hi" | base64Encode }} {{ base64URLDecode "aGk=" }} {{ "a.b" | replaceAll "." "_" | toUpper }} {{ "ab" | regexReplaceAll "(a)" "$1$1" }}`, `aGk= hi A_B aab`},
	{`{{ md5sum "a" }} {{ slice (sha256Hex "a") 0 8 }} {{ slice (hmacSHA256Hex "The quick brown fox jumps over the lazy dog" "key") 0 8 }}`, `0cc175b9c0f1b6a831c399e269772661 ca978112 f7bc83f4`},
	{`{{ (parseJSON "{\"a\":[1]}").a }} {{ parseYAML "1: {b: c}" | toJSON }} {{ parseBool "" }} {{ toUnescapedJSON "<" }}`, `[1] {"1":{"b":"c"}} false "<"`},
	{`{{ "aaxaa" | trim "a" }} {{ "abab" | trimPrefix "ab" | trimSuffix "b" }} {{ toTitle "a b_c" }}`, `x a A B_c`},
	{`{{ parseJSON "{\"a\":[1,{\"b\":[2]}],\"f\":\"x\\ny\"}" | toYAML }}`, "a:\n- 1\n- b:\n  - 2\nf: |-\n  x\n  y"},
	{`{{ parseJSON "{\"a\":\"<\"}" | toJSONPretty }}`, "{\n  \"a\": \"\\u003c\"\n}"},
	{`{{ splitToMap "," "=" "a=1,b=2" | toJSON }}`, `{"a":"1","b":"2"}`},
	{`{{ mergeMap (sprig_dict "a" 1) (sprig_dict "a" 2 "b" 2) }} {{ mergeMapWithOverride (sprig_dict "a" 1) (sprig_dict "a" 2) }}`, `map[a:1 b:2] map[a:2]`},
	{`{{ scratch.Set "a" 1 }}{{ scratch.SetX "a" 2 }}{{ scratch.Get "a" }}{{ scratch.MapSet "m" "x/y" 3 }}{{ scratch.MapValues "m" }}{{ scratch.Get "m" | explodeMap }}`, `1[3]map[x:map[y:3]]`},
	{`{{ define "t" }}<{{ . }}>{{ end }}{{ executeTemplate "t" "a" | toUpper }}`, `<A>`},
	{`{{ sprig_keys (sprig_dict "c" 1 "a" 2 "b" 3) }} {{ sprig_until (parseInt "2") }} {{ sprig_seq 1 2 5 }}`, `[a b c] [0 1] 1 3 5`},
	{`{{ sockaddr "GetAllInterfaces | include \"network\" \"127.0.0.0/8\" | attr \"address\"" }}`, `127.0.0.1`},
	{`{{ with (secret "kv/db").Data.data }}{{ if .x }}a{{ end }}{{ with .x.y }}b{{ else }}c{{ end }}{{ or .x "d" }}{{ .x | sprig_default "e" }}{{ range .x }}f{{ end }}{{ eq .x "g" }}{{ end }}`, `cdefalse`},
}

func TestFunctionsGiveTheShapesThatTemplatesExpect(t *testing.T) {
	for _, example := range examples {
		out := mustRender(t, example[0], sampleInput())
		must.NotNil(t, out.Text, must.Sprint(example[0], out.Waiting))
		must.Eq(t, example[1], string(out.Text), must.Sprint(example[0]))
	}
}

var languageExamples = []string{
	"a {{- /* c */ -}} b {{- 1 -}} c",
	`{{ 1 }} {{ 1.0 }} {{ 1e3 }} {{ 0x1e }} {{ 'e' }} {{ -0x1p2 }} {{ true }} {{ printf "%T %T %T" 1 1.0 'a' }}`,
	`{{ $a := 1 }}{{ if true }}{{ $a := 2 }}{{ $a }}{{ end }}{{ $a }}{{ with 3 }}{{ $a = . }}{{ end }}{{ $a }}`,
	`{{ if 0 }}a{{ else if "" }}b{{ else }}c{{ end }}{{ with 0 }}a{{ else with 2 }}{{ . }}{{ end }}`,
	`{{ range $i, $v := sprig_list 5 6 7 8 }}{{ if eq $i 1 }}{{ continue }}{{ end }}{{ if eq $v 8 }}{{ break }}{{ end }}{{ $i }}{{ $v }}{{ end }}`,
	`{{ range $k, $v := sprig_dict "b" 1 "a" 2 }}{{ $k }}{{ $v }}{{ . }}{{ end }}{{ range sprig_list }}a{{ else }}b{{ end }}`,
	`{{ range 3 }}{{ . }}{{ end }}{{ $i := 0 }}{{ range $i = 4 }}{{ end }}{{ $i }}{{ range -1 }}a{{ else }}b{{ end }}`,
	`{{ range $i, $v := 3 }}{{ end }}`,
	`{{ range "abc" }}{{ end }}`,
	`{{ and 1 0 (index "" 1) }} {{ or 0 "" "x" (index "" 1) }} {{ 0 | or "" }} {{ and 1 2 }} {{ not 0 }}`,
	`{{ eq 1 2 1 }} {{ ne "a" "b" }} {{ lt 1 2 }} {{ le 2.0 2.0 }} {{ gt "b" "a" }} {{ ge -1 (index "a" 0) }} {{ eq true false }}`,
	`{{ eq 1 "1" }}`, `{{ eq 1 1.0 }}`, `{{ lt true false }}`, `{{ eq (sprig_list) (sprig_list) }}`,
	`{{ $m := sprig_dict "a" (sprig_dict "b" (sprig_list 1 2)) }}{{ index $m "a" "b" 1 }} {{ $m.a.b }} {{ ($m.a).b | len }} {{ $m.x }} {{ $m.x.y }} {{ index $m "x" }}`,
	`{{ index (sprig_list 1) 1 }}`, `{{ index 1 1 }}`, `{{ len 1 }}`, `{{ (1).x }}`, `{{ 1 2 }}`, `{{ $ 1 }}`,
	`{{ slice "hello" 1 3 }} {{ slice (sprig_list 1 2 3) 1 }} {{ slice "a" }}`, `{{ slice "a" 2 }}`, `{{ slice "ab" 2 1 }}`,
	`{{ print 1 2 "a" "b" }}{{ println 1 }}{{ printf "%05d %[1]x %q" 42 "a" }}{{ html "<" }}{{ js "'" }}{{ urlquery "a b" }}`,
	`{{ define "a" }}{{ $ }}{{ if . }}{{ template "a" (slice . 1) }}{{ end }}{{ end }}{{ template "a" "xyz" }}{{ block "b" 1 }}{{ . }}{{ end }}`,
	`{{ . }} {{ .x }} {{ $ }} {{ if .x.y }}a{{ end }}`,
	`{{ (sprig_semver "1.2.3").Minor }} {{ sprig_semver "1.2.3" }} {{ "2006" | (sprig_toDate "06" "20").Format }}`,
}

// The evaluator is ours, so text/template is the judge of the language.
func TestTheLanguageIsThatOfTextTemplate(t *testing.T) {
	functions := template.FuncMap{}
	for _, name := range []string{"list", "dict", "semver", "toDate"} {
		functions[sprigPrefix+name] = sprigTable()[name].fn.Interface()
	}
	for _, text := range languageExamples {
		var want strings.Builder
		wantErr := template.Must(template.New("").Funcs(functions).Parse(text)).Execute(&want, nil)
		out, err := mustParse(t, text).Render(Input{AllowMissingKeys: true})
		must.Eq(t, wantErr == nil, err == nil, must.Sprint(text, wantErr, err))
		if err == nil {
			must.Eq(t, want.String(), string(out.Text), must.Sprint(text))
		}
	}
}

func TestOnePassAsksForAllThatItIsSureToNeedAndNothingElse(t *testing.T) {
	for text, want := range map[string]string{
		`{{ key "x" }}{{ key "y" | parseJSON | len }}{{ key "x" }}{{ (secret "z").Data.a.b }}`:            `[consul.key x consul.key y vault.read z]`,
		`{{ key "gone" }}{{ secret "gone" }}{{ nomadVar "gone" }}`:                                        `[consul.key gone vault.read gone var gone]`,
		`{{ safeLs "gone" }}{{ nomadVarListSafe "gone" }}{{ keyOrDefault "x" "d" }}`:                      `[consul.tree gone var.list gone consul.key x]`,
		`{{ secret "w" (printf "cn=%s" (key "x")) }}{{ key (env "NAME") }}`:                               `[consul.key x consul.key web]`,
		`{{ range secrets "kv" }}{{ secret (print "p/" .) }}{{ end }}`:                                    `[vault.read p/a vault.read p/b]`,
		`{{ if keyExists "x" }}{{ secret "w" "a=1" }}{{ else }}{{ secret "w" "a=2" }}{{ end }}`:           `[consul.key x]`,
		`{{ or (key "x") (secret "w" "a=1") }}`:                                                           `[consul.key x]`,
		`{{ $p := "p" }}{{ if key "x" }}{{ $p = "q" }}{{ end }}{{ key $p }}{{ key "y" }}`:                 `[consul.key x consul.key y]`,
		`{{ $p := "p" }}{{ range ls "x" }}{{ $p = .Key }}{{ end }}{{ key $p }}`:                           `[consul.tree x]`,
		`{{ range 2 }}{{ if key "x" }}{{ break }}{{ end }}{{ key "p" }}{{ end }}{{ key "y" }}`:            `[consul.key x consul.key y]`,
		`{{ scratch.Set "p" "p" }}{{ scratch.Set "p" (key "x") }}{{ key (scratch.Get "p") }}`:             `[consul.key x]`,
		`{{ if key "x" }}{{ scratch.Set "p" "q" }}{{ end }}{{ key (or (scratch.Get "p") "p") }}`:          `[consul.key x]`,
		`{{ $d := sprig_dict "p" "p" }}{{ with key "x" }}{{ sprig_set $d "p" . }}{{ end }}{{ key $d.p }}`: `[consul.key x]`,
		`{{ define "t" }}p/{{ key "x" }}{{ end }}{{ key (executeTemplate "t") }}`:                         `[consul.key x]`,
		`{{ divide (key "x" | parseInt) 1 }}{{ index (service "y") 0 }}`:                                  `[consul.key x consul.service y]`,
	} {
		out := mustRender(t, text, sampleInput())
		must.Eq(t, want, fmt.Sprint(out.Waiting), must.Sprint(text))
		must.Nil(t, out.Text)
	}
}

func TestAMissingKeyIsAnErrorThatNamesIt(t *testing.T) {
	for action, want := range map[string]string{
		`{{ .pasword }}`:                  `key "pasword"`,
		`{{ .null }}`:                     `key "null"`,
		`{{ .dtaa.password }}`:            `key "dtaa"`,
		`{{ $v := .pasword }}{{ $v }}`:    `key "pasword"`,
		`{{ .pasword | toUpper }}`:        `key "pasword"`,
		`{{ printf "%s" .pasword }}`:      `key "pasword"`,
		`{{ index . "pass-word" }}`:       `index . "pass-word"`,
		`{{ (nomadVar "app").usr }}`:      `key "usr"`,
		`{{ index (nomadVar "app") "u"}}`: `index nomadVar "app" "u"`,
	} {
		e := renderError(t, "{{ with (secret \"kv/db\").Data.data }}\n"+action+"{{ end }}", sampleInput())
		must.Eq(t, "No value for "+want, e.Summary)
		must.Eq(t, 2, e.Line)
	}
	in := sampleInput()
	in.AllowMissingKeys = true
	must.Eq(t, "<no value>|", string(mustRender(t, `{{ (secret "kv/db").Data.x }}|{{ (nomadVar "app").x }}`, in).Text))
}

// Every function is given a secret in every position, among assorted others.
func TestNoErrorHoldsASecret(t *testing.T) {
	in := sampleInput()
	failures := 0
	check := func(action string) {
		tmpl, _ := Parse(`{{ $s := key "secret" }}{{ $bad := print "{(" $s }}`+action, "", "")
		if tmpl == nil {
			return
		}
		if _, err := tmpl.Render(in); err != nil {
			failures++
			must.StrNotContains(t, err.Error(), canary[:6], must.Sprint(action))
		}
	}
	for _, name := range functionNames() {
		if strings.Contains(name, "_gen") || name == "sprig_bcrypt" || name == "sprig_htpasswd" {
			continue // slow where they succeed
		}
		for _, args := range []string{`$s`, `$bad`, `$bad $bad`, `1 $s`, `$s 1`, `(sprig_list $s) (sprig_list $s)`, `$bad $bad $bad`, `$bad $bad 1`} {
			check("{{ " + name + " " + args + " }}")
		}
	}
	for _, action := range []string{`{{ range $s }}{{ end }}`, `{{ $s.x }}`, `{{ sprig_genCAWithKey $s 1 $s }}`, `{{ (sprig_semver "1").SetMetadata $bad }}`} {
		check(action)
	}
	must.Greater(t, 300, failures)
}

func TestErrorsStillSayWhatWentWrong(t *testing.T) {
	for text, want := range map[string]string{
		`é {{ key "secret" | parseInt }}`:         `line 1, column 21: parseInt: the text is not a value of that type`,
		`{{ key "secret" | parseJSON }}`:          `parseJSON: the text is not valid JSON at byte 1`,
		`{{ regexMatch "(" "" }}`:                 `missing closing )`,
		`{{ mustEnv "EMPTY" }}`:                   `mustEnv "EMPTY": the variable is empty or not set`,
		`{{ sprig_fail "set a port" }}`:           `set a port`,
		`{{ add 1 (key "a") }}`:                   `use parseInt`,
		`{{ toUpper 1 }}`:                         `argument 1 must be a string, not an integer`,
		`{{ (certificate "server").Certificate}}`: `no field Certificate; it has Cert, Key, CA`,
		`{{ secret (env "UNSET") }}`:              `secret: the path is empty`,
	} {
		must.StrContains(t, renderError(t, text, sampleInput()).Error(), want)
	}
}

func TestImpureResultsRepeatFromAStoredMemo(t *testing.T) {
	const text = `{{ range 2 }}{{ sprig_uuidv4 }} {{ end }}{{ sprig_randAlphaNum 20 }} {{ sprig_randInt 0 1000000000 }} {{ timestamp }} {{ sprig_now }}
		{{ sprig_date "05.000000000" "" }} {{ sprig_shuffle "abcdefghijklmnop" }} {{ sprig_encryptAES "k" (env "NAME") }}
		{{ $key := sprig_genPrivateKey "ecdsa" }}{{ $ca := sprig_genCAWithKey "ca" 1 $key }}{{ (sprig_genSignedCertWithKey "x" nil nil 1 $ca $key).Cert }}`
	in := sampleInput()
	first := mustRender(t, text, in)
	words := strings.Fields(string(first.Text))
	must.NotEq(t, words[0], words[1])
	must.NotEq(t, first.Text, mustRender(t, text, in).Text)

	stored, err := json.Marshal(first.Memo)
	must.NoError(t, err)
	must.NoError(t, json.Unmarshal(stored, &in.Memo))
	in.Now = in.Now.Add(time.Hour)
	must.Eq(t, first, mustRender(t, text, in))

	in.Env = map[string]string{"NAME": "other"}
	changed := mustRender(t, text, in)
	must.NotEq(t, first.Text, changed.Text)
	must.StrHasPrefix(t, words[0], string(changed.Text))
	must.MapLen(t, len(first.Memo.Results), changed.Memo.Results)

	in.Memo.Format++
	must.StrContains(t, renderError(t, text, in).Summary, "newer release")
}

func TestAWriteWithARandomArgumentIsTheSameInEachPass(t *testing.T) {
	const text = `{{ if key "x" }}{{ sprig_uuidv4 }}{{ end }}{{ secret "w" (print "id=" sprig_uuidv4) }}`
	first := mustRender(t, text, Input{})
	second := mustRender(t, text, Input{Memo: first.Memo, Read: world{"consul.key x": {Text: []byte("1")}}.read})
	must.Eq(t, first.Waiting[1:], second.Waiting)
}

func TestRunawayTemplatesAreRefused(t *testing.T) {
	const big = `{{ $s := sprig_repeat 1000000 "a" }}`
	for text, want := range map[string]string{
		`{{ define "t" }}{{ template "t" }}{{ end }}{{ template "t" }}`:          "100 deep",
		`{{ define "t" }}{{ executeTemplate "t" }}{{ end }}{{ template "t" }}`:   "100 deep",
		big + `{{ range 100 }}{{ $s }}{{ end }}`:                                 "output is larger",
		big + `{{ range 100 }}{{ $s = print $s $s }}{{ end }}`:                   "larger than",
		big + `{{ replaceAll "a" $s $s }}`:                                       "larger than",
		big + `{{ regexReplaceAll "a" $s (slice $s 0 100) }}`:                    "larger than",
		big + `{{ join $s (loop 10000) }}`:                                       "larger than",
		big + `{{ sprig_wrapWith 1 $s $s }}`:                                     "larger than",
		big + `{{ sprig_split "" $s }}`:                                          "100000 items",
		big + `{{ printf (sprig_repeat 10000 "%[1]s") $s }}`:                     "larger than",
		`{{ printf "%999999d" (loop 10000) }}`:                                   "larger than",
		`{{ loop 9000000000 }}`:                                                  "100000 items",
		`{{ sprig_until 9000000000 }}`:                                           "100000 items",
		`{{ sprig_seq 1 2 9000000000 }}`:                                         "100000 items",
		`{{ sprig_untilStep 1 9223372036854775807 9223372036854775805 }}`:        "out of range",
		`{{ sprig_repeat 9000000000 "a" }}`:                                      "larger than",
		`{{ indent 9000000000 "a" }}`:                                            "larger than",
		`{{ sprig_randBytes 9000000000 }}`:                                       "at most",
		`{{ $d := sprig_dict }}{{ sprig_set $d "d" $d }}`:                        "holds itself",
		`{{ scratch.Set "s" scratch }}{{ printf "%#v" scratch }}`:                "holds itself",
		big + `{{ $l := $s }}{{ range 60 }}{{ $l = sprig_list $l $l }}{{ end }}`: "larger than",
		`{{ range 20000 }}{{ key (print .) }}{{ end }}`:                          "different queries",
		`{{ sockaddr "range 9000000000 }}{{ end" }}`:                             "not one pipeline",
	} {
		must.StrContains(t, renderError(t, text, Input{}).Summary, want, must.Sprint(text))
	}
}

// The runs begin near the end of their budgets, which take seconds to use up.
func TestEndlessLoopsUseUpTheirBudget(t *testing.T) {
	for text, want := range map[string]string{
		`{{ range 9000000000000000000 }}{{ end }}`:                          "more than 5000000 steps",
		`{{ range 1000 }}{{ $s := sprig_repeat 10000 (print .) }}{{ end }}`: "more than 512 MiB",
	} {
		r := newRun(mustParse(t, text), Input{})
		r.steps, r.allocated = maxSteps-10_000, maxAllocated-1<<20
		err := r.execute(r.t.trees[rootName], nil)
		must.ErrorContains(t, err, want)
	}
}

func TestASlowRenderIsEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := func(query.Query) (query.Answer, bool) {
			time.Sleep(time.Second)
			return text("a"), true
		}
		must.StrContains(t, renderError(t, `{{ range 100 }}{{ key (print .) }}{{ end }}`, Input{Read: slow}).Summary, "longer than 30s")
	})
}

func TestConcurrentRendersShareNothingThatChanges(t *testing.T) {
	tmpl := mustParse(t, `{{ scratch.Key "k" }}{{ scratch.Set "k" 1 }}{{ $d := (secret "kv/db").Data }}{{ len $d }}{{ $_ := sprig_set $d "k" 1 }}`+
		`{{ range service "web" }}{{ sprig_sortAlpha .Tags }}{{ end }}`)
	in := sampleInput()
	texts := make([]string, 8)
	var wg sync.WaitGroup
	for i := range texts {
		wg.Go(func() {
			out, _ := tmpl.Render(in)
			texts[i] = string(out.Text)
		})
	}
	wg.Wait()
	for _, text := range texts {
		must.Eq(t, "false1[v1][v1 z]", text)
	}
}

func BenchmarkParseAndRender(b *testing.B) {
	in := sampleInput()
	for b.Loop() {
		tmpl, _ := Parse(`name={{ env "NAME" }}{{ with secret "kv/db" }} password={{ .Data.data.password | toJSON }}{{ end }}`, "", "")
		if _, err := tmpl.Render(in); err != nil {
			b.Fatal(err)
		}
	}
}

func FuzzTemplate(f *testing.F) {
	for _, example := range examples {
		f.Add(example[0])
	}
	for _, text := range languageExamples {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, canary) {
			t.Skip("the text gives the secret away itself")
		}
		tmpl, errs := Parse(text, "", "")
		for _, e := range errs {
			must.Between(t, 1, e.Line, strings.Count(text, "\n")+1)
			must.Positive(t, e.Column)
		}
		if tmpl == nil {
			must.SliceNotEmpty(t, errs)
			return
		}
		in := sampleInput()
		in.AsEnv = len(text)%2 == 1
		out, err := tmpl.Render(in)
		if err != nil {
			must.True(t, errors.As(err, new(Error)))
			must.StrNotContains(t, err.Error(), canary)
			return
		}
		must.Eq(t, out.Text == nil, len(out.Waiting) > 0)
	})
}
