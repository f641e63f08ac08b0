package jobspec

import (
	"os"
	"testing"

	"github.com/shoenig/test/must"
)

func TestExpressionsAreChecked(t *testing.T) {
	dynamic := func(lines ...string) string { return inTask(block(`dynamic "identity"`, lines...)) }
	runChecks(t, []check{
		{"unknown variable", `variable "image" { default = 1 }` + "\n" + inTask(`user = var.imgae # here`), `error: Did you mean "var.image"?`},
		{"unknown local", inTask(`user = local.a # here`), "error: local.a is not declared"},
		{"wrong namespace", `locals { a = 1 }` + "\n" + inTask(`user = locals.a # here`), `error: Did you mean "local.a"?`},
		{"unknown function", inTask(`user = uper("a") # here`), `error: Did you mean "upper"?`},
		{"timestamp", inTask(`user = timestamp() # here`), "error: every reload would restart the task"},
		{"bcrypt", inTask(`user = bcrypt("a") # here`), "refusal: give the hash as a variable"},
		{"missing file", inTask(`user = file("no such file") # here`), "error: no such file"},
		{"file is a folder", inTask(`user = file(".") # here`), "error: not a regular file"},
		{"error in a local, once", block("locals", `a = 1 + "x" # here`) + inTask("user = local.a\nleader = local.a"), "error: Invalid operand"},
		{"cycle of locals", block("locals", "a = local.b # here", "b = local.a") + inTask(""), "error: local.a (<stdin>:2) uses local.b (<stdin>:3) uses local.a."},
		{"duplicate local", "locals { a = 1 }\nlocals { a = 2 } # here\n" + inTask(""), "error: local.a is already declared"},
		{"no value", "variable \"a\" {} # here\n" + inTask("user = var.a"), "error: --var, --var-file or NOMAD_VAR_a"},
		{"wrong default", block(`variable "a"`, "type = list(number)", `default = ["x"] # here`) + inTask(""), "error: var.a has the type list(number)"},
		{"misspelt default", block(`variable "a"`, "defaults = 1 # here") + inTask(""), `error: Did you mean "default"?`},
		{
			"validation", block(`variable "a"`, "default = 1", block("validation", "condition = var.a > 1 # here", `error_message = "Too small."`)) + inTask(""),
			"error: var.a: Too small.",
		},
		{"run-time count", inGroup(app + `count = NOMAD_ALLOC_INDEX + 1 # here`), "error: count must be known when the job is read"},
		{"node attribute", inTask(`user = "${meta.owner}" # here`), "warning: meta.owner has no value here"},
		{"misspelt NOMAD_ name in a local", "locals { a = NOMAD_TASKDIR } # here\n" + inTask(`user = local.a`), `warning: Did you mean "NOMAD_TASK_DIR"?`},
		{"missing meta", inTask(`user = "${NOMAD_META_a}" # here`), "warning: No meta block sets a"},
		{"for_each type", dynamic("for_each = 3 # here", "content {}"), "error: A list or a map is required, not a number"},
		{"run-time for_each", dynamic(`for_each = split(",", A) # here`, "content {}"), "error: The keys of for_each must be known"},
		{"no content", inTask(`dynamic "identity" { for_each = [] } # here`), "error: exactly one content block"},
		{"error in every turn, once", dynamic("for_each = [1, 2]", "labels = [identity.value]", block("content", "tll = 1 # here")), `error: Did you mean "ttl"?`},
	})
}

func TestFunctions(t *testing.T) {
	for expr, want := range map[string]string{
		`format("%03d-%s", 7, "a")`:                          "007-a",
		`join(",", formatlist("%s!", split(" ", "a b")))`:    "a!,b!",
		`jsonencode(convert(["1"], list(number)))`:           "[1]",
		`try(jsondecode("{\"a\":1}").b, "none")`:             "none",
		`yamldecode("a: &x [1]\nb: *x").b[0]`:                "1",
		`length(setproduct(range(3), ["a", "b"]))`:           "6",
		`regex_replace(replace("a-b", "-", "_"), "b$", "c")`: "a_c",
		`cidrhost("10.0.0.0/8", 2)`:                          "10.0.0.2",
		`"%{for k, v in {a = 1, b = 2}}${k}${v}%{endfor}"`:   "a1b2",
		`indent(2, "a\nb")`:                                  "a\n  b",
		`var["v"] + length(keys(var))`:                       "2",
		`true ? -var.v : 0`:                                  "-1",
	} {
		must.Eq(t, want, mustLoadTask(t, "variables { v = 1 }\n"+inTask(block("env", "V = "+expr))).Env["V"], must.Sprint(expr))
	}
}

func TestFilesAreReadOnceFromBesideTheJob(t *testing.T) {
	dir := t.TempDir()
	data := writeFile(t, dir, "a.txt", "one")
	path := writeFile(t, dir, "job.hcl", inTask(block("env", `A = "${file("a.txt")} ${fileexists("a.txt")} ${join(",", fileset(".", "*.txt"))} ${NOMAD_TASK_NAME}"`)))
	load := func() *Job {
		set, diags := Load([]string{path}, Options{})
		must.SliceEmpty(t, diags)
		return set.Jobs[0]
	}
	job := load()
	must.Eq(t, dir, job.Dir)
	must.Eq(t, job.Digest, load().Digest)
	writeFile(t, dir, "a.txt", "two")
	must.NotEq(t, job.Digest, load().Digest)
	must.NoError(t, os.Remove(data))
	must.Eq(t, "one true a.txt app", mustResolve(t, job.Groups[0].Tasks[0], testInstance).Env["A"])
}
