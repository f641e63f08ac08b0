package jobspec

import (
	"io/fs"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestTemplatesAreChecked(t *testing.T) {
	runChecks(t, []check{
		{"env and signal", inTemplate("env = true", `change_mode = "signal" # here`), "warning: Environment changes only on restart"},
		{"source and data", inTask(block("template", `source = "a"`, `data = "b" # here`, `destination = "c"`)), "error: but not both"},
		{"no text", inTask(`template { destination = "c" } # here`), "error: needs data or source"},
		{"wait", inTemplate(block("wait", `min = "2s"`, `max = "1s" # here`)), "error: max must be at least min"},
	})
}

func TestTemplateIsDecoded(t *testing.T) {
	task := mustLoadTask(t, inTask(`
template {
  source      = "./a.tpl"
  destination = "/local/a"
  perms       = 4750
  uid         = 0
  gid         = -1
  once        = "true"
  left_delimiter       = "[["
  error_on_missing_key = false
  wait { min = "1s" }
  verify { command = "check" }
}`))
	must.Eq(t, &Template{
		Source: "a.tpl", Destination: "local/a", Perms: 0o750 | fs.ModeSetuid, PermsStated: true, UID: new(0), Once: true, LeftDelimiter: "[[", AllowMissingKeys: true,
		WaitMin: time.Second, WaitMax: 4 * time.Second, Verify: &Command{Command: "check", Timeout: 5 * time.Second},
	}, task.Templates[0], withoutRanges)
}

func TestPermsOfZeroAreStated(t *testing.T) {
	tpl := mustLoadTask(t, inTask(block("template", `data = "x"`, `destination = "x"`, `perms = "000"`))).Templates[0]
	must.Eq(t, 0, tpl.Perms)
	must.True(t, tpl.PermsStated)
}
