package e2e

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/shoenig/test/must"
)

var updateScripts = flag.Bool("update", false, "rewrite the files that the scripts in testdata/offline compare")

// TestOfflineCommands runs the scripts for validate, fmt, graph, render, and a plan with nothing running.
func TestOfflineCommands(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{Dir: "testdata/offline", RequireExplicitExec: true, UpdateScripts: *updateScripts, Setup: func(env *testscript.Env) error {
		env.Setenv("PATH", filepath.Dir(binary)+string(os.PathListSeparator)+env.Getenv("PATH"))
		return nil
	}})
}

func TestValidateAsksAPluginForItsSchema(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	plugin := func(name, script string) {
		s.writeProgram("plugins/reconcile-driver-"+name, "#!/bin/sh\n"+script+"\n")
		s.write(name+".hcl", oneGroup("", "task \"t\" {\ndriver = \""+name+"\"\nconfig { comand = \"x\" }\n}"))
	}
	plugin("mine", "exec "+binary+" driver serve raw_exec")
	plugin("broken", "exit 3")

	output, code := s.try("validate", "--plugin-dir", "plugins", "--allow-unknown-drivers", "mine.hcl")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "mine.hcl:6:10: error: Unknown driver option")
	must.StrContains(t, output, `Did you mean "command"?`)

	output, code = s.try("validate", "--plugin-dir", "plugins", "--allow-unknown-drivers", "broken.hcl")
	must.Eq(t, 1, code)
	must.StrContains(t, output, "broken.hcl:5:10: error: Unusable driver")
}

func TestFormatKeepsCRLFModeAndLinks(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("real/a.hcl", "a=1\r\nbb=2\r\n")
	must.NoError(t, os.Chmod(s.path("real/a.hcl"), 0o640))
	must.NoError(t, os.Symlink("real/a.hcl", s.path("link.hcl")))
	must.Eq(t, "link.hcl", strings.TrimSpace(s.do("fmt", "link.hcl")))
	must.Eq(t, "a  = 1\r\nbb = 2\r\n", s.read("real/a.hcl"))
	must.FileMode(t, s.path("real/a.hcl"), 0o640)
	must.Eq(t, "", s.do("fmt", "--check", "link.hcl"))
}
