package main

import (
	"bytes"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/plugins/driver"
)

const module = "github.com/reconcile/reconcile"

func goTool(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.Command("go", args...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	must.NoError(t, err, must.Sprint(stderr.String()))
	return string(out)
}

func TestExampleIsShort(t *testing.T) {
	lines := 0
	for name := range strings.FieldsSeq(goTool(t, ".", "list", "-f", `{{join .GoFiles " "}}`)) {
		source, err := os.ReadFile(name)
		must.NoError(t, err)
		lines += bytes.Count(source, []byte("\n"))
	}
	must.Between(t, 1, lines, 200)
}

func TestExampleLinksFewModules(t *testing.T) {
	modules := strings.Fields(goTool(t, ".", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}"))
	slices.Sort(modules)
	modules = slices.Compact(modules)
	must.SliceContains(t, modules, module)
	must.LessEq(t, 20, len(modules), must.Sprint(modules))
}

func TestCodeGetsItsArguments(t *testing.T) {
	c, err := command(driver.Task{Config: []byte(`{"code": "echo $2 $1", "args": ["a", "b"]}`)})
	must.NoError(t, err)
	out, err := exec.Command(c.Path, c.Args...).Output()
	must.NoError(t, err)
	must.Eq(t, "b a\n", string(out))
}

func TestUnknownLanguageIsFatal(t *testing.T) {
	_, err := command(driver.Task{Config: []byte(`{"code": "", "language": "cobol"}`)})
	must.ErrorIs(t, err, driver.ErrFatal)
	must.ErrorContains(t, err, "bash, node")
}
