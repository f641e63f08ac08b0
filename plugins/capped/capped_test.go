package capped

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestWhatIsPastTheLimitIsTakenAndDiscarded(t *testing.T) {
	b := Buffer{Limit: 4}
	for _, text := range []string{"abc", "def", "ghi"} {
		n, err := b.Write([]byte(text))
		must.NoError(t, err)
		must.Eq(t, 3, n)
	}
	must.Eq(t, "abcd", string(b.Bytes))
}
