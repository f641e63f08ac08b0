package jobspec

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"sync/atomic"

	"github.com/google/uuid"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
)

// UsesSecret reports whether the files call uuidv4, so that [Set.WithSecret] changes them.
func (s *Set) UsesSecret() bool { return s.uuids.used.Load() }

// WithSecret returns the jobs with each uuidv4 derived from an installation's secret.
// What [Load] returns for it can be computed by anyone who has the files. No file is
// read a second time, so the two sets differ in nothing else.
func (s *Set) WithSecret(secret []byte) (*Set, Diagnostics) { return s.origin.load(secret) }

// uuids is what the calls of uuidv4 in one set have in common.
type uuids struct {
	secret []byte
	used   atomic.Bool
}

// keyed makes a seed depend on the secret, if there is one.
func (u *uuids) keyed(seed [32]byte, variable string) [32]byte {
	if u.secret == nil {
		return seed
	}
	h := hmac.New(sha256.New, u.secret)
	h.Write(append(seed[:], variable...))
	return [32]byte(h.Sum(nil))
}

// stableUUID is uuidv4 for one evaluation of one expression. Its results follow
// from the seed and the place of the call, so reading the same job again changes nothing.
func stableUUID(seed [32]byte, s site) function.Function {
	origin := fmt.Appendf(seed[:], "%d", s.expr.syntax.Range().Start.Byte)
	for turn := s.scope; turn != nil; turn = turn.parent {
		origin = fmt.Appendf(origin, "/%d", turn.index)
	}
	calls := 0
	return stringFunction(0, cty.String, func([]string) (cty.Value, error) {
		calls++
		return cty.StringVal(uuid.NewHash(sha256.New(), uuid.Nil, fmt.Appendf(origin, "#%d", calls), 4).String()), nil
	})
}
