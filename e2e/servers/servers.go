// Package servers starts real servers for this module's tests, on loopback or a
// socket of their own, and ends them with the test. It is not under internal
// because the tests of the engine and of the drivers use it too.
package servers

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Require returns the path of a program on PATH or in the repository's
// .tools/bin. If there is none it skips the test, or fails it under CI=true.
// Under -short it skips the test in any case.
func Require(t testing.TB, program string) string {
	t.Helper()
	if testing.Short() {
		t.Skipf("-short leaves out the tests that need %s", program)
	}
	for _, candidate := range []string{program, filepath.Join(repository(), ".tools", "bin", program)} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s is not installed: run `make tools`", program)
	}
	t.Skipf("%s is not installed: run `make tools`", program)
	return ""
}

// repository returns the nearest folder with a go.mod, from the test's own upwards.
func repository() string {
	dir, _ := os.Getwd() // without it, only PATH is of use
	for {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil || dir == filepath.Dir(dir) {
			return dir
		}
		dir = filepath.Dir(dir)
	}
}
