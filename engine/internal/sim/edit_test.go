package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestARotationWaitsForAProcessThatAnEditHasTakenOffItsSigner(t *testing.T) {
	for _, killed := range []bool{false, true} {
		t.Run(fmt.Sprint("engine killed ", killed), func(t *testing.T) {
			leaf, roots := leafOf(hup, 15*time.Minute), rootsOf(hup)
			roots.signers = []string{"a", "b"}
			j := twoGroups([]input{leaf}, []input{roots})
			w := settled(t, j)
			ring := w.ringAt("signer.a")
			old := ring.active

			w.setDriverDown(true) // so that the process is not told of the edit
			w.edit(j.edited(func(j *job) {
				j.groups[0].inputs[0].mode = noop
				j.groups[1].inputs[0].signers = []string{"b"}
			}))
			w.drain()
			w.rotate("signer.a", true)
			if w.drain(); killed {
				w.kill()
				w.boot()
			}
			w.advance(5 * revokedGrace)
			must.False(t, w.onDisk(second, roots).knows("a"))
			must.True(t, slices.Contains(w.inProcess(second, roots).roots, old.root))
			must.True(t, ring.active == old)

			w.settle()
			w.advance(2 * revokedGrace)
			must.True(t, ring.active != old)
			must.Zero(t, w.excusedOf(trustFirst))
		})
	}
}

func TestAShorterTTLBringsARenewalForwardNoFurtherThanItsOwnPeriod(t *testing.T) {
	for _, in := range []input{leafOf(hup, day), {kind: identity, name: "id", mode: hup, ttl: day}} {
		t.Run(in.name, func(t *testing.T) {
			j := oneGroup(1, in)
			w := settled(t, j)
			w.advance(30 * time.Second) // near enough to the first issuance to share the start of its period
			w.rotate(in.address(first), false)
			w.drain()
			issued := w.onDisk(first, in)

			w.edit(j.edited(func(j *job) { j.groups[0].inputs[0].ttl = 2 * time.Minute }))
			w.advance(50 * time.Second)
			must.True(t, w.onDisk(first, in) == issued)
			w.advance(31 * time.Second)
			must.True(t, w.onDisk(first, in) != issued)
		})
	}
}
