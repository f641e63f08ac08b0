package jobspec

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestParseSignal(t *testing.T) {
	for _, name := range []string{"hup", "HUP", "sighup", "SIGHUP"} {
		got, err := ParseSignal(name)
		must.NoError(t, err)
		must.Eq(t, "SIGHUP", got)
	}
	for name, want := range map[string]string{"rtmin+3": "SIGRTMIN+3", "SIGRTMIN+0": "SIGRTMIN", "SIGRTMIN+20": "SIGRTMAX-10", "SIGRTMIN+30": "SIGRTMAX"} {
		got, err := ParseSignal(name)
		must.NoError(t, err)
		must.Eq(t, want, got)
	}
	for _, name := range []string{"", "SIG", "1", "reload", "SIGRTMIN+31", "SIGRTMIN-1", "SIGRTMAX+1", "SIGRTMIN+"} {
		_, err := ParseSignal(name)
		must.ErrorContains(t, err, "is not a signal")
	}
}
