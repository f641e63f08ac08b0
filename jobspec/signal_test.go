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
	for _, name := range []string{"", "SIG", "1", "reload"} {
		_, err := ParseSignal(name)
		must.ErrorContains(t, err, "is not a signal")
	}
}
