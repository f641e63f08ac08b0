package jobspec

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestUUIDsFollowTheInstallationsSecret(t *testing.T) {
	const src = `variable "file" {}
variable "flag" { type = list(string) }
locals { id = uuidv4() }
job "j" {
  task "t" {
    driver = "raw_exec"
    config { command = "true" }
    template {
      destination = "a"
      data        = "{{ env \"PLAIN\" }} {{ env \"LOCAL\" }} {{ env \"RUNTIME\" }} {{ env \"FILE\" }} {{ env \"FLAG\" }}"
    }
    env {
      PLAIN   = uuidv4()
      LOCAL   = sha256(local.id)
      RUNTIME = "${uuidv4()}${NOMAD_TASK_NAME}"
      FILE    = var.file
      FLAG    = var.flag[0]
    }
  }
}
`
	dir := t.TempDir()
	// Standard input can be read only once.
	set, diags := loadText(src, Options{VarFiles: []string{writeFile(t, dir, "v", "file = uuidv4()")}, Vars: []string{"flag=[uuidv4()]"}})
	must.SliceEmpty(t, diags)
	must.True(t, set.UsesSecret())
	env := func(s *Set) map[string]string { return mustResolve(t, s.Jobs[0].Groups[0].Tasks[0], testInstance).Env }
	with := func(secret string) map[string]string {
		keyed, diags := set.WithSecret([]byte(secret))
		must.SliceEmpty(t, diags)
		return env(keyed)
	}
	one, two := with("one"), with("two")
	must.Eq(t, one, with("one"))
	for name, bare := range env(set) {
		must.NotEq(t, bare, one[name])
		must.NotEq(t, one[name], two[name])
	}
	// Live tasks of the first release hold these, and are recognised by them.
	must.Eq(t, map[string]string{
		"PLAIN":   "68a31b1b-f06e-4e21-806a-598b7571e90e",
		"LOCAL":   "68d6060df0c837f3470434a45ce5844c82b873c34b7b2833c82b6fcb1960f990",
		"RUNTIME": "1c41f95e-dd55-4c4b-9a10-344621813b50t",
		"FILE":    "e3579df3-19c4-4d1d-8adb-dbc8ee739130",
		"FLAG":    "c487c7a7-74b9-4cd0-8c3b-073f31fd4970",
	}, env(set))

	set, _ = loadText(inTask(""), Options{})
	must.False(t, set.UsesSecret())
}

func TestUUIDsLastWhileTheJobIsTheSame(t *testing.T) {
	src := `variable "v" { default = 1 }` + "\n" + inTask(block("env", `A = "${uuidv4()} ${NOMAD_TASK_NAME}"`, "B = uuidv4()", `C = length(distinct([for i in [1, 2] : uuidv4()]))`))
	env := func(src string, vars ...string) map[string]string {
		task := mustLoad(t, src, Options{Vars: vars}).Groups[0].Tasks[0]
		resolved := mustResolve(t, task, testInstance).Env
		must.Eq(t, task.Env["A"][:36], resolved["A"][:36])
		return resolved
	}
	first := env(src)
	must.Eq(t, first, env(src))
	must.Eq(t, '4', first["B"][14])
	must.NotEq(t, first["A"][:36], first["B"])
	must.Eq(t, "2", first["C"])
	must.NotEq(t, first["B"], env(src, "v=2")["B"])
	must.NotEq(t, first["B"], env(src + "# edited")["B"])
}
