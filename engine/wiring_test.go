package engine

import (
	"testing"

	"github.com/shoenig/test/must"
)

// Two times that both carry a monotonic reading are compared by it, and it stands
// still while the machine sleeps.
func TestDeadlinesAreMadeFromAClockWithNoMonotonicReading(t *testing.T) {
	must.StrNotContains(t, wallClock().String(), " m=")
}
