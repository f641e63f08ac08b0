package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"
)

func TestCallThatAPlatformLacksFailsOnlyThere(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"go.mod": "module example.com/m\n",
		"m.go":   "package m\n\nimport \"syscall\"\n\nfunc F() error { return syscall.Kill(0, 0) }\n",
	} {
		must.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	must.NoError(t, check(dir, "darwin/arm64"))
	must.ErrorContains(t, check(dir, "windows/amd64"), "undefined: syscall.Kill")
}
