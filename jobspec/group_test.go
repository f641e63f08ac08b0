package jobspec

import "testing"

func TestGroupsAreChecked(t *testing.T) {
	runChecks(t, []check{
		{"empty group", inJob(`group "a" {} # here`), "error: Group has no tasks"},
		{"duplicate task", inGroup(app + `task "app" { driver = "x" } # here`), "error: Duplicate task"},
		{"two leaders", inGroup(taskBlock("a", "leader = true") + taskBlock("b", "leader = true # here")), `error: The task "a" at <stdin>:3 already leads`},
	})
}
