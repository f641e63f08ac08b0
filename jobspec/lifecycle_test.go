package jobspec

import "testing"

func TestLifecyclesAreChecked(t *testing.T) {
	runChecks(t, []check{
		{"sidecar without hook", inTask(block("lifecycle", "sidecar = true # here")), "warning: sidecar needs a hook"},
	})
}
