package jobspec

import "testing"

func TestUpdatesAreChecked(t *testing.T) {
	runChecks(t, []check{
		{"deadline", inJob(app + block("update", `healthy_deadline = "1s" # here`)), "error: longer than min_healthy_time"},
	})
}
