package jobspec

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{"0": 0, "90d": 2160 * time.Hour, "1d12h": 36 * time.Hour, "0.5d": 12 * time.Hour, "1m30s": 90 * time.Second} {
		got, err := ParseDuration(text)
		must.NoError(t, err)
		must.Eq(t, want, got)
	}
	for _, text := range []string{"", "5", "d", "-1s", "1h1d", "1d-1h", "1d1d", "106752d", "106751d24h"} {
		_, err := ParseDuration(text)
		must.ErrorContains(t, err, `"`+text+`"`)
	}
}
