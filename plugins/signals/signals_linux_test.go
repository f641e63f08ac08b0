package signals

import (
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/jobspec"
)

func TestDriversAndJobFilesAgreeOnEverySignal(t *testing.T) {
	for s := syscall.Signal(1); s <= rtMax; s++ {
		if s == syscall.SIGSTKFLT || s == 32 || s == 33 {
			continue // no job can name these
		}
		canonical, err := jobspec.ParseSignal(Name(s))
		must.NoError(t, err)
		must.Eq(t, Name(s), canonical)
		must.Eq(t, s, Number(canonical))
		must.Eq(t, int(s), jobspec.SignalNumber(canonical))
	}
	must.Eq(t, 37, Number("rtmin+3"))
	must.Zero(t, Number("SIGRTMIN+31"))
}
