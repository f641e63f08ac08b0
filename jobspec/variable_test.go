package jobspec

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestVariablesTakeTheLastValueGiven(t *testing.T) {
	src := `
variables {
  a = "default"
  b = "default"
  c = "default"
  d = "default"
  n = 1
  l = []
}
variable "o" { type = object({ x = number, y = optional(string, "why") }) }
` + inTask(block("env", `V = "${var.a} ${var.b} ${var.c} ${var.d} ${var.n == 2} ${var.l[0]} ${var.o.x} ${var.o.y}"`))
	dir := t.TempDir()
	job := mustLoad(t, src, Options{
		Environ:  []string{"NOMAD_VAR_b=env", "NOMAD_VAR_c=env", "NOMAD_VAR_other=1", "NOMAD_VAR_o={x = 5}"},
		VarFiles: []string{writeFile(t, dir, "1.hcl", `c = "hcl"`+"\n"+`d = "hcl"`), writeFile(t, dir, "2.json", `{"c": "${json}"}`)},
		Vars:     []string{"d=${a=b}", "n=2", `l=["x"]`},
	})
	must.Eq(t, "default env ${json} ${a=b} true x 5 why", job.Groups[0].Tasks[0].Env["V"])
}

func TestBadVariableValuesAreReported(t *testing.T) {
	src := "variable \"port\" { type = number }\nvariables { l = [] }\n" + inTask("")
	varFile := func(content string) []string { return []string{writeFile(t, t.TempDir(), "v.hcl", content)} }
	for want, opts := range map[string]Options{
		`--var sets "prot", which no job file declares. Did you mean "port"?`: {Vars: []string{"port=1", "prot=1"}},
		"Write --var NAME=VALUE": {Vars: []string{"port"}},
		"<stdin>:1:1: Invalid value for variable: var.port has the type number": {Vars: []string{"port=x"}},
		"--var l must be written as in a job file":                              {Vars: []string{"port=1", "l=[a"}},
		"v.hcl:2:1: Invalid value for variable":                                 {VarFiles: varFile("\nport = []")},
		"v.hcl:2:1: Undeclared variable":                                        {VarFiles: varFile("port = 1\nx = 1")},
		"v.hcl:1:8: Variables not allowed":                                      {VarFiles: varFile("port = a")},
		"v.hcl:1:1: Unexpected block":                                           {VarFiles: varFile("variables {}")},
		"missing: Cannot read variable file":                                    {VarFiles: []string{"missing"}},
	} {
		_, diags := loadText(src, opts)
		must.Len(t, 1, diags)
		must.StrContains(t, diags.Error(), want)
	}
}
