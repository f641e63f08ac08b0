package store

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestDigestConfirmsNoGuessWithoutItsStore(t *testing.T) {
	digest := func(b *Memory, key Key, purpose, content string) string {
		s, err := Open(b, key)
		must.NoError(t, err)
		return s.Digest(purpose, []byte(content))
	}
	b, key := &Memory{}, NewKey()
	first := digest(b, key, "a", "secret")
	must.Eq(t, first, digest(b, key, "a", "secret"))
	must.NotEq(t, first, digest(b, key, "a", "other"))
	must.NotEq(t, first, digest(b, key, "b", "secret"))
	must.NotEq(t, first, digest(&Memory{}, NewKey(), "a", "secret"))
}
