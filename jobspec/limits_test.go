package jobspec

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func TestLimitsAreEnforced(t *testing.T) {
	value := func(expr string) string { return "locals {\nv = " + expr + " # here\n}\n" + inTask("") }
	repeat := strings.Repeat
	// chain applies a step to its own result n times.
	chain := func(n int, step string) string {
		return value(repeat("[for x in [", n) + `"0123456789"` + repeat("] : "+step+"][0]", n))
	}
	const megabyte = `format("%1000000s", "")`
	runChecks(t, []check{
		{"brackets", value(repeat("[", 300) + repeat("]", 300)), "error: may nest at most 256 deep"},
		{"mismatched brackets", value(repeat("(]", 20_000)), "error: Nested too deeply"},
		{"operators", value(repeat("1+", 300) + "1"), "error: Nested too deeply"},
		{"negations", value(repeat("!", 300) + "true"), "error: Nested too deeply"},
		{"indexes", value("a" + repeat("[b]", 300)), "error: Nested too deeply"},
		{"directives", value(`"` + repeat("%{if true}", 300) + `"`), "error: Nested too deeply"},
		{"long string", value(`"` + repeat("a${1}", 20_001) + `"`), "error: at most 20000 lines"},
		{"exponent", value(`"a${1e999999999}"`), "error: Number out of range"},
		{"exponent in a string", value(`"1e999999999" % 7`), "error: number must lie between"},
		{"exponent in a set", value(`convert(["1e999999999"], set(number))`), "error: too large"},
		{"doubling text", chain(40, `"${x}${x}"`), "error: at most 8 MiB"},
		{"doubling lists", chain(40, `[x, x]`), "error: at most 8 MiB"},
		{"range", value("range(1000000)"), "error: more than 1024 values"},
		{"setproduct", value("setproduct(range(1000), range(1000), range(1000))"), "error: too large"},
		{"loops", value("[for a in range(1000) : [for b in range(1000) : [for c in range(1000) : c if false]]]"), "error: Expression too large"},
		{"try", value("try([for a in range(1000) : strlen(" + megabyte + " == \"\" ? \"\" : \"\")], 1)"), "error: at most 128 MiB"},
		{"format", value(`format("%9999999999s", "")`), "error: too large"},
		{"indent", value(`indent(9999999999, "\n")`), "error: too large"},
		{"join", value(`join(` + megabyte + `, range(1000))`), "error: too large"},
		{"replace", value(`replace(` + megabyte + `, " ", ` + megabyte + `)`), "error: too large"},
		{"split", value(`split("", ` + megabyte + `)`), "error: too large"},
		{"jsondecode", value(`jsondecode(replace(` + megabyte + `, " ", "["))`), "error: too large"},
		{"yamldecode", value(`yamldecode("` + repeat(`- &a [*a, *a, *a]\n`, 30) + `")`), "error: too large"},
		{"count", inGroup(app + "count = 10001 # here"), "error: count must be from 0 to 10000"},
		{
			"instances", "job \"a\" { # here\n" + block(`dynamic "group"`, "for_each = range(11)", "labels = [group.key]", block("content", "count = 10000", app)) + "}",
			"error: has 110000 instances",
		},
	})
}

func TestLimitsOnWholeFiles(t *testing.T) {
	var locals, errors strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&locals, "a%d = local.a%d\n", i, i+1)
		fmt.Fprintf(&errors, "wrong%d = 1\n", i)
	}
	nest := func(body string) string { return block(`dynamic "x"`, "for_each = local.n", block("content", body)) }
	for want, src := range map[string]string{
		"at most 500000 blocks and arguments": "locals { n = range(1000) }\n" + inTask(block("config", nest(nest(nest(""))))),
		"one another at most 256 deep":        block("locals", locals.String(), "a1000 = 1") + inTask(""),
		"Only the first 500 are listed":       inTask(errors.String()),
		"at most 2000000 punctuation marks":   strings.Repeat(",", 2_000_001),
	} {
		_, diags := loadText(src, Options{})
		must.StrContains(t, diags.Error(), want)
		must.LessEq(t, maxErrors+1, len(diags))
	}
}

func TestLongFlatFilesAreWithinLimits(t *testing.T) {
	var env strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&env, "A%d = [-1][0] # a comment ends the line\n", i)
	}
	task := mustLoadTask(t, inTask(block("env", env.String(), `B = "`+strings.Repeat("%{if true}b%{endif}", 1000)+`"`)))
	must.MapLen(t, 1001, task.Env)
}

func FuzzLoad(f *testing.F) {
	for _, seed := range []string{
		manyTasks(2),
		"\xff\xfej\x00o\x00b\x00",
		`{"Job": {}}`,
		"\xe9",
		inTemplate(block("change_mode", `mode = "script"`, `command = "x"`), block("wait", `min = "1d"`), "perms = 644"),
		inCertificate(`ip_addresses = [NOMAD_IP_http]`, `usages = ["client"]`, "pkcs12 {}"),
		inCheck(`type = "http"`, `header { A = ["${B}"] }`, "check_restart { limit = 1 }"),
		inConfig(`auth = [{ user = "${attr.a.b}" }]`, `mount "x" { target = 1 }`, "shares = 1e3"),
		inTask("env = { A = \"${B}\", B = A }\nvault {}\nregistry_auth \"r\" {\nregistries = [1]\nidentity = \"vault_default\"\n}"),
		block(`variable "v"`, "type = map(list(string))", `default = { a = ["${X}"] }`, block("validation", "condition = can(var.v.a)", `error_message = ""`)) +
			"locals { l = [for k, v in var.v : upper(k) if v != null] }\n" +
			inTask(block(`dynamic "template"`, "for_each = var.v", block("content", "destination = template.key",
				"data = <<-EOT\n  %{for x in local.l}${x}%{endfor} $${a}\n  ${template.value[0]} ${uuidv4()}\n  EOT"))),
	} {
		f.Add([]byte(seed))
	}
	readsFiles := regexp.MustCompile(`file(set|exists|base64)?\W*\(`)
	f.Fuzz(func(t *testing.T, src []byte) {
		if readsFiles.Match(src) {
			t.Skip("the result would depend on this machine's files")
		}
		set, diags := loadText(string(src), Options{})
		must.True(t, len(set.Jobs) > 0 || diags.HasErrors())
		for _, job := range set.Jobs {
			for _, g := range job.Groups {
				for _, task := range g.Tasks {
					diags = append(diags, exercise(t, task)...)
				}
			}
		}
		for _, d := range diags {
			if d.Range.Start.Line > 0 {
				must.Between(t, 0, d.Range.Start.Byte, len(set.Files[d.Range.Filename].Bytes))
			}
		}
		if formatted, _ := Format(src, "a.hcl"); formatted != nil {
			_, diags := Format(formatted, "a.hcl")
			must.SliceEmpty(t, diags)
		}
	})
}

// exercise calls all that a task offers, and checks that it writes only where it may.
func exercise(t *testing.T, task *Task) Diagnostics {
	resolved, diags := task.Resolve(testInstance)
	for _, task := range []*Task{task, resolved} {
		task.Environ()
		_, more := task.Config(testSchema)
		diags = append(diags, more...)
		for _, tpl := range task.Templates {
			diags = append(diags, Diagnostic{Range: tpl.Locate(1, 3)}, Diagnostic{Range: tpl.Locate(3, 99)})
			inside := strings.TrimPrefix(tpl.Destination, "../alloc/")
			must.StrNotContains(t, "/"+inside+"/", "/../")
			must.StrNotHasPrefix(t, "/", inside)
		}
	}
	return diags
}

// Every argument that is acted on gets values of every shape, known and not.
// None may crash, and each error must point into the file.
func TestAnyValueInAnyArgumentIsHandled(t *testing.T) {
	values := []string{
		"null", `""`, "0", "-1", "1e30", "1/0", "true", "[]", "[null]", "[[]]", "{}", "{ a = null }", "[{ a = 1 }]", `toset(["a"])`,
		"X", "[X]", "{ a = X }", "{ (X) = 1 }", "toset([X])", `split(",", X)`, "jsondecode(X)", `X == "" ? null : null`, `X == "" ? [] : [null]`, "var", "local.none",
	}
	var body func(k *compiledSchema, value string, maps bool) string
	body = func(k *compiledSchema, value string, maps bool) string {
		var lines []string
		for name := range k.args {
			lines = append(lines, name+" = "+value)
		}
		if k.free != "" {
			lines = append(lines, "ports = "+value)
		}
		for name, c := range k.blocks {
			switch {
			case c.mark != 0:
			case c.schema.free != "" && maps:
				lines = append(lines, name+" = "+value)
			case c.schema.label == labelRequired:
				lines = append(lines, block(name+` "a"`, body(c.schema, value, maps)))
			default:
				lines = append(lines, block(name, body(c.schema, value, maps)))
			}
		}
		return strings.Join(lines, "\n")
	}
	for _, value := range values {
		for _, maps := range []bool{false, true} {
			set, diags := loadText(inGroup(body(grammar()[groupSchema], value, maps)), Options{})
			must.True(t, diags.HasErrors(), must.Sprint(value))
			for _, task := range set.Jobs[0].Groups[0].Tasks {
				diags = append(diags, exercise(t, task)...)
			}
			for _, d := range diags {
				must.Positive(t, d.Range.Start.Line, must.Sprint(d.text()))
			}
		}
	}
}

func TestWordsAreNotTakenForHugeNumbers(t *testing.T) {
	for _, word := range []string{"secret", "peep", "e1000", "1e100x", strings.Repeat("long ", 100)} {
		opts := Options{Vars: []string{"pw=" + word}}
		for expression, want := range map[string]string{
			"tonumber(var.pw)": "invalid-function-argument", "abs(var.pw)": "invalid-function-argument", "var.pw + 1": "invalid-operand", "try(tonumber(var.pw), 1)": "",
		} {
			_, diags := loadText(sensitiveVariable+inTask(block("env", "A = "+expression)), opts)
			must.Eq(t, want, rulesOf(diags), must.Sprint(expression, " of ", word))
			must.StrNotContains(t, diags.Error(), word)
		}
	}
	for _, number := range []string{"1e100", "-.5E+0999999999", "1p9999", strings.Repeat("1", 301) + "x"} {
		_, diags := loadText(inTask(block("env", `A = tonumber("`+number+`")`)), Options{})
		must.Eq(t, "expression-too-large", rulesOf(diags), must.Sprint(number))
	}
}
