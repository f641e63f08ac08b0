package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/plugins/driver/drivertest"
)

// As a module of its own, the example can use only what the SDK exports.
func TestConformanceAsAModuleOfItsOwn(t *testing.T) {
	repository, err := filepath.Abs("../..")
	must.NoError(t, err)
	dir := t.TempDir()
	for _, name := range []string{"main.go", "../../go.mod", "../../go.sum"} {
		data, err := os.ReadFile(name)
		must.NoError(t, err)
		must.NoError(t, os.WriteFile(filepath.Join(dir, filepath.Base(name)), data, 0o644))
	}
	goTool(t, dir, "mod", "edit", "-module=example.com/snippet", "-require="+module+"@v0.0.0", "-replace="+module+"="+repository)
	goTool(t, dir, "build", "-o", "reconcile-driver-snippet")
	drivertest.Run(t, filepath.Join(dir, "reconcile-driver-snippet"))
}
