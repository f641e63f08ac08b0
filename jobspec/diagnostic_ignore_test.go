package jobspec

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/shoenig/test/must"
)

func rulesOf(diags Diagnostics) string {
	var rules []string
	for _, d := range diags {
		rules = append(rules, d.Rule.ID)
	}
	return strings.Join(rules, " ")
}

func TestCommentsSilenceRulesWhereTheyStand(t *testing.T) {
	const (
		rule    = "duration-has-no-unit"
		comment = "# reconcile:ignore " + rule
		warned  = "kill_timeout = 5"
	)
	for name, c := range map[string]struct{ src, want string }{
		"none":                   {inTask(warned), rule},
		"above":                  {inTask(comment + "\n# and why\n\n" + warned), ""},
		"after":                  {inTask(warned + " " + comment), ""},
		"after the line above":   {inTask("user = \"a\" " + comment + "\n" + warned), rule},
		"only the next":          {inTask(comment + "\nshutdown_delay = 5\n" + warned), rule},
		"above a block":          {inGroup(comment + "\n" + taskBlock("a", warned)), ""},
		"not the next block":     {inGroup(comment + "\n" + taskBlock("a", "") + taskBlock("b", warned)), rule},
		"the whole file":         {inTask(warned) + "// reconcile:ignore-file skipped, " + rule + " -- it is meant\n", ""},
		"a block comment":        {inTask("/* reconcile:ignore " + rule + " */ " + warned), ""},
		"another rule":           {inTask("# reconcile:ignore skipped -- not " + rule + "\n" + warned), rule},
		"in a string":            {inTask(`user = "` + comment + "\"\n" + warned), rule},
		"no rule":                {inTask("# reconcile:ignore\n" + warned), "invalid-ignore-comment " + rule},
		"an unknown rule":        {inTask("# reconcile:ignore nosuch, " + rule + "\n" + warned), "unknown-rule"},
		"one of a newer release": {inTask("# reconcile:ignore-file nosuch, unknown-rule"), ""},
		"an error":               {inTask("nope = 1 # reconcile:ignore unknown-argument"), "unknown-argument"},
		"a refusal":              {inTask("csi_plugin {} # reconcile:ignore not-supported"), "not-supported"},
	} {
		_, diags := loadText(c.src, Options{})
		must.Eq(t, c.want, rulesOf(diags), must.Sprint(name))
	}
	_, diags := loadText(inTask(warned), Options{Ignore: []string{rule}})
	must.SliceEmpty(t, diags)
}

func TestUnknownRulesAreWarnedOf(t *testing.T) {
	const want = `No note or warning has the rule "duration-has-no-units", which %s names. Did you mean "duration-has-no-unit"?`
	src := inTask("# reconcile:ignore duration-has-no-units -- " + here)
	_, diags := loadText(src, Options{})
	mustReport(t, src, diags, "warning: "+fmt.Sprintf(want, "the comment"))

	_, diags = loadText(inTask(""), Options{Ignore: []string{"skipped", "duration-has-no-units"}})
	must.Eq(t, Diagnostics{ruleUnknownRule.Warnf(hcl.Range{}, want, "--ignore")}, diags)
}

func TestSettingsWithNoEffectAreSilencedOneByOne(t *testing.T) {
	const comment = " # reconcile:ignore settings-with-no-effect\n"
	_, diags := loadText(inJob("priority = 1"+comment+"node_pool = \"a\"\n"+app), Options{})
	must.Eq(t, "settings-with-no-effect", rulesOf(diags))
	must.StrHasSuffix(t, "here: node_pool.", diags[0].Detail)
	_, diags = loadText(inJob("priority = 1"+comment+app), Options{})
	must.SliceEmpty(t, diags)
}

func FuzzIgnoreComments(f *testing.F) {
	f.Add("# reconcile:ignore a, b -- c")
	f.Add("/* reconcile:ignore-file invalid-value */")
	f.Fuzz(func(t *testing.T, comment string) {
		_, diags := loadText("job \"j\" { count = 1 }\n"+comment, Options{})
		must.True(t, diags.HasErrors())
	})
}
