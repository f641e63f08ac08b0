package jobspec

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestDynamicBlocksNest(t *testing.T) {
	job := mustLoad(t, inJob(`
dynamic "group" {
  for_each = { a = ["x", "y"], b = ["z"] }
  labels   = [group.key]
  content {
    dynamic "task" {
      for_each = group.value
      iterator = it
      labels   = ["${group.key}${it.key}${it.value}"]
      content { driver = "x" }
    }
  }
}`), Options{})
	var got []string
	for _, g := range job.Groups {
		for _, task := range g.Tasks {
			got = append(got, task.Name)
		}
	}
	must.Eq(t, []string{"a0x", "a1y", "b0z"}, got)
}
