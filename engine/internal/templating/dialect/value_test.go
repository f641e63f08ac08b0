package dialect

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/templating/query"
)

func checkRenders(t *testing.T, prelude string, w world, examples [][2]string) {
	t.Helper()
	for _, example := range examples {
		out := mustRender(t, prelude+example[0], Input{Read: w.read})
		must.SliceEmpty(t, out.Waiting, must.Sprint(example[0]))
		must.Eq(t, example[1], string(out.Text), must.Sprint(example[0]))
	}
}

func TestNumbersKeepTheirDigits(t *testing.T) {
	for _, digits := range []string{"0", "52428800", "-9007199254740993", "18446744073709551615", "123456789012345678901234567890", "1.10", "1234567.5", "0.00000001"} {
		doc := `{"n": ` + digits + `}`
		w := world{"consul.key doc": text(doc), "vault.read doc": vault(doc)}
		for _, read := range []string{`key "doc" | parseJSON`, `key "doc" | parseYAML`, `key "doc" | sprig_fromJson`, `(secret "doc").Data`} {
			examples := [][2]string{
				{`{{ $d.n }} {{ print $d.n }} {{ printf "%v" $d.n }} {{ $d }}`, "N N N map[n:N]"},
				{`{{ toJSON $d }} {{ toYAML $d }} {{ toTOML $d }} {{ sprig_toJson $d }}`, `{"n":N} "n": N n = N {"n":N}`},
				{`{{ sprig_quote $d.n }} {{ sprig_toString $d.n }} {{ sprig_list $d.n | join "" }} {{ maximum $d.n $d.n }}`, `"N" N N N`},
			}
			if !strings.Contains(digits, ".") {
				examples = append(examples, [2]string{`{{ $d.n | multiply 3 | divide 3 | add 1 | subtract 1 }} {{ printf "%d" $d.n }}`, "N N"})
			}
			for i := range examples {
				examples[i][1] = strings.ReplaceAll(examples[i][1], "N", digits)
			}
			checkRenders(t, `{{ $d := `+read+` }}`, w, examples)
		}
	}
}

func TestANumberFromJSONWorksAsAnIntegerAndAsAFloat(t *testing.T) {
	checkRenders(t, `{{ $d := parseJSON "{\"n\":5,\"ten\":10,\"zero\":0,\"f\":1.5}" }}`, nil, [][2]string{
		{`{{ eq $d.n 5 }} {{ eq $d.n 5.0 }} {{ lt $d.n $d.ten }} {{ gt $d.f 1 }} {{ in (loop 6) $d.n }}`, "true true true true true"},
		{`{{ divide 2 $d.n }} {{ divide 2 $d.ten }} {{ modulo 2 $d.n }} {{ multiply 2000000 $d.f }} {{ sprig_mulf 2000000 $d.f }}`, "2.5 5 1 3000000 3000000"},
		{`{{ printf "%.0f %03d %.2f" $d.n $d.n $d.f }} {{ print $d.n $d.ten }}`, "5 005 1.50 5 10"},
		{`{{ if $d.zero }}a{{ end }}{{ $d.zero | sprig_default 7 }} {{ sprig_add $d.n 1 }} {{ sprig_int $d.f }} {{ sprig_kindOf $d.n }}`, "7 6 1 float64"},
		{`{{ indent $d.n "a" }} {{ loop $d.n }} {{ index (loop 6) $d.n }}`, "     a [0 1 2 3 4] 5"},
		{`{{ add 1 9223372036854775807 }} {{ parseFloat "52428800" }}`, "9223372036854775808 52428800"},
		{`{{ parseYAML "a: &a {d: 2001-02-03, l: [~, 1]}\nb: {<<: *a}" | toJSON }}`, `{"a":{"d":"2001-02-03","l":[null,1]},"b":{"d":"2001-02-03","l":[null,1]}}`},
	})
	must.StrContains(t, renderError(t, `{{ $n := 9 }}{{ range 99 }}{{ $n = multiply $n $n }}{{ end }}`, Input{}).Summary, "out of range")
}

func TestAVariablesItemsAreText(t *testing.T) {
	w := world{"var p": {Variable: &query.Var{Path: "p", Namespace: "prod", Items: vars{"empty": "", "mode": "on"}}}}
	checkRenders(t, `{{ $v := nomadVar "p" }}`, w, [][2]string{
		{`{{ if $v.empty }}a{{ end }}{{ with $v.empty }}b{{ end }}{{ or $v.empty "c" }}{{ not $v.empty }}{{ and $v.mode "d" }}`, "ctrued"},
		{`{{ range $v }}{{ if . }}{{ .Key }}{{ end }}{{ end }} {{ len $v.mode }} {{ sprig_empty $v.empty }}`, "mode 2 true"},
		{`{{ sprig_hasKey $v "mode" }} {{ sprig_get $v "mode" }} {{ sprig_dig "mode" "" $v.ItemsMap }} {{ mergeMap (sprig_dict) $v | toJSON }}`, `true on on {"empty":"","mode":"on"}`},
		{`{{ toYAML $v }}|{{ toTOML $v }}`, "empty: \"\"\nmode: \"on\"|empty = \"\"\nmode = \"on\""},
		{`{{ $v.Parent.Metadata.Namespace }} {{ $v.Metadata.ModifyIndex }}`, "prod 0"},
	})
}

func TestAnEmptyPathReadsNothing(t *testing.T) {
	checkRenders(t, "", nil, [][2]string{
		{`{{ tree "" }}{{ ls "" }}{{ safeTree "" }}{{ safeLs "" }}{{ service "" }}{{ service }}{{ secrets "" }}`, "[][][][][][][]"},
		{`{{ tree "@dc1" }}{{ ls "@dc1" }}{{ safeTree "@dc1" }}`, "[][][]"},
		{`{{ key "" }}{{ file "" }}{{ keyOrDefault "" "d" }} {{ keyExists "" }} {{ nomadVarExists "" }} {{ len (nomadVar "") }}`, "d false false 0"},
	})
	must.SliceEmpty(t, mustParse(t, `{{ tree "" }}`).References())
	must.Eq(t, "[consul.tree consul.tree a/b/]", fmt.Sprint(mustRender(t, `{{ tree "/" }}{{ tree "a//./b/" }}`, Input{}).Waiting))
}

func TestResultsHaveTheFieldsOfConsulTemplate(t *testing.T) {
	block := func(kind, content string) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: []byte(content)}))
	}
	key, leaf := block("EC PRIVATE KEY", "k"), block("CERTIFICATE", "leaf")
	bundle, err := json.Marshal(vars{"certificate": key + leaf + block("CERTIFICATE", "ca"), "private_key": key})
	must.NoError(t, err)
	w := world{
		"vault.pki p":   vault(string(bundle)),
		"vault.read s":  {Secret: &query.Secret{RequestID: "r", Auth: json.RawMessage(`{"client_token":"t"}`)}},
		"consul.tree t": {Pairs: []query.Pair{{Path: "t/k", CreateIndex: 1, ModifyIndex: 2, LockIndex: 3, Flags: 4, Session: "s"}}},
		"consul.service s": {Instances: []query.Instance{
			{ID: "a", Port: 9000, Status: "passing", Meta: vars{"v": "1.2.3"}, Weights: query.Weights{Passing: 7}, TaggedAddresses: map[string]query.Endpoint{"wan": {Address: "w"}},
				Checks: []query.Check{{Name: "c", Status: "warning"}}},
			{ID: "b", Port: 10000, Status: "passing"},
		}},
	}
	checkRenders(t, "", w, [][2]string{
		{`{{ with pkiCert "p" }}{{ .Cert }}|{{ .Key }}{{ end }}`, leaf + "|" + key},
		{`{{ with secret "s" }}{{ .RequestID }}{{ if .WrapInfo }}w{{ end }} {{ (.Auth | toJSON | parseJSON).ClientToken }}{{ end }}`, "r t"},
		{`{{ range ls "t" }}{{ .CreateIndex }}{{ .ModifyIndex }}{{ .LockIndex }}{{ .Flags }}{{ .Session }}{{ end }}`, "1234s"},
		{`{{ with index (service "s") 0 }}{{ .Weights.Passing }} {{ .ServiceTaggedAddresses.wan.Address }} {{ range .Checks }}{{ .Name }}{{ end }} {{ .Checks.AggregatedStatus }}{{ end }}`, "7 w c warning"},
		{`{{ range $port, $all := service "s" | byPort }}{{ $port }}{{ range $all }}{{ .ID }} {{ end }}{{ end }}{{ len (index (service "s" | byPort) 9000) }}`, "9000a 10000b 1"},
		{`{{ service "s" | byMeta "v" | sprig_keys }} {{ service "s" | byPort | sprig_keys }} {{ sprig_hasKey (service "s" | byTag) "a" }}`, "[1_2_3 _no_v_] [10000 9000] false"},
		{`{{ range $name, $_ := service "s" | byMeta "v" }}{{ $name }} {{ end }}{{ toTitle "it's an API" }}`, "1_2_3 _no_v_ It's An API"},
	})
}

func TestEnvAsksForWhatItIsNotGiven(t *testing.T) {
	w := world{"env TOKEN_a": text("jwt"), "env attr.os.name": {Absent: true}}
	checkRenders(t, "", w, [][2]string{
		{`{{ env (print "TOKEN_" "a") }} {{ mustEnv "TOKEN_a" }} {{ envOrDefault "TOKEN_a" "" }} {{ sprig_expandenv "$TOKEN_a" }}`, "jwt jwt jwt jwt"},
		{`{{ or (env "attr.os.name") "d" }}`, "d"},
	})
	must.Eq(t, "[env A env B]", fmt.Sprint(mustRender(t, `{{ key (env "A") }}{{ key (sprig_expandenv "x$B") }}`, Input{}).Waiting))
	must.Eq(t, `No value for env "attr.os.name"`, renderError(t, `{{ env "attr.os.name" }}`, Input{Read: w.read}).Summary)
}

func TestANameOfNomadsWithNoValueIsEmptyButCannotBePrinted(t *testing.T) {
	in := Input{
		Read:  func(query.Query) (query.Answer, bool) { return query.Answer{Absent: true}, true },
		Unset: func(name string) bool { return name == "NOMAD_PORT_htp" },
	}
	for _, name := range []string{"node.class", "attr.os.name", "meta.rack", "NOMAD_PORT_htp"} {
		for _, in.AsEnv = range []bool{false, true} {
			prelude := fmt.Sprintf(`{{ $e := env %q }}A=`, name)
			for text, want := range map[string]string{
				`{{ eq $e "" }} {{ ne $e "" }} {{ lt $e "a" }} {{ not $e }} {{ eq (len $e) 0 }} {{ sprig_empty $e }}`:                                         "true false true true true true",
				`{{ eq (toLower $e) "" }} {{ parseBool $e }} {{ regexMatch "^$" $e }} {{ gt (parseInt $e) 1 }}`:                                               "true false true false",
				`{{ or $e "a" }}{{ $e | sprig_default "" }}{{ $e | toUpper | sprig_default "b" }}{{ sprig_coalesce $e "c" }}{{ sprig_ternary $e "d" false }}`: "abcd",
				`{{ with $e }}a{{ end }}{{ range split "," $e }}b{{ end }}{{ env "OTHER" }}`:                                                                  "",
			} {
				must.Eq(t, "A="+want, string(mustRender(t, prelude+text, in).Text), must.Sprint(text))
			}
			for _, text := range []string{
				`$e`, `toUpper $e`, `printf "h:%s" $e`, `parseInt $e`, `toJSON $e`, `sprig_default $e ""`, `sprig_list "a" $e | join ":"`,
				`sprig_dict "a" $e | toJSON`, `scratch.Set "k" $e`, `key (print "a/" $e)`, `keyOrDefault "k" $e`, `sprig_expandenv "a${` + name + `}"`,
			} {
				e := renderError(t, prelude+"{{ "+text+" }}", in)
				must.Eq(t, fmt.Sprintf("No value for env %q", name), e.Summary, must.Sprint(text))
				must.True(t, e.Unset)
			}
			lenient := in
			lenient.AllowUnset = true
			must.Eq(t, "A=", string(mustRender(t, prelude+"{{ $e }}", lenient).Text))
		}
	}
}

func TestWhichEnvTemplatesAreAskedForAName(t *testing.T) {
	given := func(name string) bool { return name == "HOME" }
	for text, want := range map[string]bool{
		"X=1": true, "export X = {{ key `k` }}": true, `{{ file "app.env" }}`: true, "{{ key `k` }}=1": true, "{{ if 1 }}X{{ end }}=1": true,
		"A={{ println 1 }}{{ key `k` }}": true, "A={{ range 2 }}{{ key `k` }}\n{{ end }}": true,
		"AX=1": false, "{{ with secret `s` }}\nA={{ .a }}{{ .b }}\n# {{ .c }}\n{{ end }}": false, "{{ $v := 1 }}export A={{ $v }}": false,
	} {
		must.Eq(t, want, len(Setters([]*Template{mustParse(t, text)}, -1, "X", given)) == 1, must.Sprint(text))
	}
	all := []*Template{mustParse(t, "X=0"), mustParse(t, `Y={{ env "X" }}`), mustParse(t, `X={{ env "HOME" }}`), mustParse(t, `X={{ envOrDefault "Y" "" }}`), nil}
	must.Eq(t, []int{4, 3, 2, 0}, Setters(all, -1, "X", given))
	must.Eq(t, []int{2, 0}, Setters(all, 1, "X", given))
}

func TestAPathThatIsMadeFromASecretGetsAnAlias(t *testing.T) {
	in := sampleInput()
	in.Alias = func(query.Query) string { return "alias" }
	in.Sensitive = func(name, value string) bool { return name == "NAME" || value == "hush" }
	const item = `(nomadVar "app").port`
	for text, want := range map[string]string{
		`{{ ` + item + ` | toUpper | file }}`:                                                                           "[file alias]",
		`{{ with nomadVar "app" }}{{ key (print "a" .port) }}{{ key (print "b") }}{{ end }}`:                            "[consul.key alias consul.key b]",
		`{{ $p := "" }}{{ range nomadVar "app" }}{{ $p = . }}{{ end }}{{ nomadService 1 "k" $p }}`:                      "[service alias]",
		`{{ file (env "NAME" | base64Encode) }}{{ key (sprig_expandenv "x$NAME") }}{{ key (print "b" (env "EMPTY")) }}`: "[file alias consul.key alias consul.key b]",
		`{{ file ("hush" | base64Encode) }}`:                                                                            "[file alias]",
		`{{ scratch.Set "k" ` + item + ` }}{{ nomadVar (scratch.Get "k") }}`:                                            "[var alias]",
		`{{ define "t" }}{{ identity . }}{{ end }}{{ template "t" ` + item + ` }}`:                                      "[identity alias]",
		`{{ define "t" }}{{ certificate $ }}{{ end }}{{ executeTemplate "t" ` + item + ` }}`:                            "[certificate alias]",
		`{{ keyOrDefault "k" ` + item + ` }}{{ range nomadVarList }}{{ nomadVar .Path }}{{ break }}{{ end }}`:           "[consul.key k var a]",
	} {
		must.Eq(t, want, fmt.Sprint(mustRender(t, text, in).Waiting), must.Sprint(text))
	}
}

func TestStoredRandomResultsOutlastAChangeOfLineEnds(t *testing.T) {
	first := mustRender(t, "a\n{{ sprig_uuidv4 }}", Input{})
	second := mustRender(t, "a\r\n{{ sprig_uuidv4 }}", Input{Memo: first.Memo})
	must.Eq(t, strings.Replace(string(first.Text), "\n", "\r\n", 1), string(second.Text))
}
