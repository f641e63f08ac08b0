package jobspec

import (
	"testing"

	"github.com/shoenig/test/must"
)

func loadData(data, settings, value string) Diagnostics {
	src := sensitiveVariable + block("locals", "l = upper(var.pw)") +
		inTask(block("env", "A = local.l", `B = "${A}${B}"`)+block("template", `destination = "x"`, "data = "+data, settings))
	_, diags := loadText(src, Options{Vars: []string{"pw=" + value}})
	return diags
}

func TestSensitiveValueNeverBecomesTemplateText(t *testing.T) {
	for name, c := range map[string]struct {
		data, settings, value string
		refused               bool
	}{
		"the whole text":        {`var.pw`, "", "a{{ 1 }}", true},
		"beside an action":      {`"{{ 1 }}${var.pw}"`, "", "a{{ 1 }}", true},
		"through a local":       {`"a${local.l}"`, "", "{{ 1 }}", true},
		"through env":           {`"a${B}"`, "", "{{ 1 }}", true},
		"half a delimiter":      {`"${var.pw}{ 1 }}"`, "", "a{", true},
		"from base64":           {`base64decode(var.pw)`, "", "e3sgMSB9fQ==", true},
		"from base64, if it is": {`try(base64decode(var.pw), "")`, "", "e3sgMSB9fQ==", true},
		"from JSON":             {`jsondecode(var.pw).a`, "", `{"a": "{{ 1 }}"}`, true},
		"under a condition":     {`"%{ if var.pw != "" }{{ 1 }}${var.pw}%{ endif }"`, "", "{{ 1 }}", true},
		"its own delimiter":     {`var.pw`, `left_delimiter = "[["`, "[[ 1 }}", true},
		"escape in a string":    {`"{{ \"}}${var.pw}\" }}"`, "", `a\tb`, true},
		"end of a string":       {"\"{{ print `${var.pw}` }}\"", "", "a` `b", true},

		"plain":                   {`"{{ 1 }}${var.pw}"`, "", `a{"\}}`, false},
		"another delimiter":       {`var.pw`, `left_delimiter = "[["`, "{{ 1 }}", false},
		"encoded":                 {`"{{ 1 }}${base64encode(var.pw)}"`, "", "{{ 1 }}", false},
		"only a condition":        {`"%{ if var.pw == "on" }{{ 1 }}%{ endif }"`, "", "on", false},
		"a condition through env": {`"%{ if B != "" }{{ 1 }}${B}%{ endif }"`, "", "a", false},
		"formatted":               {`format("{{ 1 }} %s", var.pw)`, "", "a{", false},
		"plain in a string":       {`"{{ \"${var.pw}\" }}"`, "", "a`b", false},
		"quoted by the job":       {`"{{ print \"\\\"\" ${jsonencode(var.pw)} }}"`, "", `a"b`, false},
	} {
		want := ""
		if c.refused {
			want = "sensitive-value-as-template-text"
		}
		must.Eq(t, want, rulesOf(loadData(c.data, c.settings, c.value)), must.Sprint(name))
	}
}

func FuzzSensitiveData(f *testing.F) {
	f.Add(`"{{ \"${var.pw}\" }}"`, `a\`)
	f.Add(`"\\${var.pw}{{ `+"`"+`${B}"`, "{")
	f.Fuzz(func(t *testing.T, data, value string) {
		for _, d := range loadData(data, "", "canary"+value) {
			if d.Rule == ruleSensitiveTemplateText {
				must.StrNotContains(t, d.Detail, "canary")
			}
		}
	})
}
