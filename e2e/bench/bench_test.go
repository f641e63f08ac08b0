package main

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

// No figure is judged here: only that each is still measured.
func TestEveryRowIsMeasured(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes half a minute")
	}
	binary := filepath.Join(t.TempDir(), "reconcile")
	output, err := exec.Command("go", "build", "-o", binary, "../../cmd/reconcile").CombinedOutput()
	must.NoError(t, err, must.Sprint(string(output)))

	var table strings.Builder
	tiny := size{few: 2, many: 4, rounds: 1, samples: 1, outputMB: 10, idle: 30 * time.Millisecond, renewals: 4, hour: 3 * time.Second}
	must.NoError(t, run(t.Context(), &table, options{size: tiny, binary: binary, only: regexp.MustCompile(""), corpus: "../../examples/jobs"}))
	for _, row := range rows {
		must.StrContains(t, table.String(), row.work)
	}
}
