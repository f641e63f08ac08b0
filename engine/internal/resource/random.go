package resource

import (
	"fmt"
	"math/rand/v2"
	"sync"
)

// Random is the source of IDs and delays, seeded so that a run can be replayed.
// Keys never come from it.
type Random struct {
	mu     sync.Mutex
	stream *rand.ChaCha8
}

// NewRandom returns a source that is safe for concurrent use.
func NewRandom(seed [32]byte) *Random { return &Random{stream: rand.NewChaCha8(seed)} }

// Fraction returns a number in [0, 1).
func (r *Random) Fraction() float64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return fraction(r.stream.Uint64())
}

func fraction(bits uint64) float64 { return float64(bits>>11) / (1 << 53) }

// UUID returns a version 4 UUID.
func (r *Random) UUID() string {
	var b [16]byte
	r.mu.Lock()
	_, _ = r.stream.Read(b[:]) // never fails
	r.mu.Unlock()
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}
