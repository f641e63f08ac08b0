package jobspec

import (
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"
)

func TestSignalNumbersAreTheKernels(t *testing.T) {
	for short := range signals {
		must.Eq(t, int(unix.SignalNum("SIG"+short)), SignalNumber("SIG"+short), must.Sprint(short))
	}
	for _, name := range []string{"", "SIG", "HUP", "SIGNONE"} {
		must.Zero(t, SignalNumber(name))
	}
}
