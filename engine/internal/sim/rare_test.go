package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

const second = "j/other.0/t"

// twoGroups makes a job of first and second, with signers that live 40 minutes.
func twoGroups(ofFirst, ofSecond []input) *job {
	return &job{signerTTL: 40 * time.Minute, groups: []group{{name: "g", count: 1, inputs: ofFirst}, {name: "other", count: 1, inputs: ofSecond}}}
}

func rootsOf(m mode) input {
	return input{kind: bundle, name: "roots", mode: m, signers: []string{"a"}}
}

// whenHeld runs do in the middle of the next call of that name.
func (w *world) whenHeld(call string, do func()) {
	w.hold = func(held string) {
		if held == call {
			w.hold = nil
			do()
		}
	}
}

func (w *world) revokeAndDieAtTheSwitch(address string) {
	old := w.ringAt(address).active
	w.onCommit = func(string) {
		if w.ringAt(address).active != old {
			w.kill()
		}
	}
	w.rotate(address, true)
	w.advance(time.Minute)
	w.onCommit = nil
}

func (w *world) onDisk(task string, in input) *content { return w.slot(in.address(task)).content }

func (w *world) inProcess(task string, in input) *content {
	return w.processOf(task).holds[in.address(task)]
}

// Random histories come on each of these about once in 100,000. Each is built step by
// step, and shows that its rare state was reached.
func TestRareHistories(t *testing.T) {
	leaf, roots := leafOf(noop, 15*time.Minute), rootsOf(hup)
	id := input{kind: identity, name: "id", mode: hup, ttl: 15 * time.Minute}

	t.Run("a sleep past a signer's end, with a withdrawn next key in a process's bundle", func(t *testing.T) {
		w := settled(t, twoGroups([]input{leaf}, []input{roots}))
		w.advance(10 * time.Minute)
		w.rotate("signer.a", false)
		w.advance(5 * time.Second)
		w.setDriverDown(true)
		w.rotate("signer.a", true)
		w.drain()
		w.jump(31 * time.Minute)
		w.drain()

		old, withdrawn := w.roots[0], w.roots[1]
		must.True(t, slices.Contains(w.inProcess(second, roots).roots, withdrawn))
		must.True(t, withdrawn.key.revoked && withdrawn.key.valid(w.now) && !old.key.valid(w.now))
		must.Positive(t, w.excused[keyExpired])
		w.settle()
	})

	t.Run("a sleep past a signer's end, when an older root ends later as the clock was set back", func(t *testing.T) {
		w := settled(t, twoGroups([]input{leaf}, []input{roots}))
		w.jump(-20 * time.Minute)
		w.settle()
		must.Positive(t, w.excused[keyFromLater])
		w.setDriverDown(true)
		w.jump(45 * time.Minute)
		w.drain()

		older, newer := w.roots[0], w.roots[1]
		must.True(t, slices.Contains(w.inProcess(second, roots).roots, older))
		must.True(t, older.key.valid(w.now) && !newer.key.valid(w.now))
		must.Positive(t, w.excused[keyExpired])
		w.settle()
	})

	t.Run("a start is cut off, the environment changes, and the machine reboots", func(t *testing.T) {
		in := reading(fromFile, restart)
		in.env = true
		w := newWorld(1, oneGroup(1, in))
		w.whenHeld("start", w.kill)
		w.boot()
		w.drain()
		must.NotNil(t, w.inFlight)
		must.SliceContains(t, w.inFlight.env, "files_file=0")

		w.set(fromFile, "since")
		w.reboot()
		w.settle()
		must.NoError(t, w.broken)
		must.SliceContains(t, w.processOf(first).env, "files_file=since")
	})

	t.Run("an identity leaves the job, its key is revoked, and it comes back", func(t *testing.T) {
		j := twoGroups([]input{id}, []input{id})
		w := settled(t, j)
		old := w.onDisk(first, id).tokens[0]
		w.setDriverDown(true) // so that its file stays, for a process that cannot be restarted
		w.edit(j.edited(func(j *job) { j.groups[0].inputs, j.groups[0].revision = nil, 1 }))
		w.rotate("issuer.ES256", true)
		w.crashTask(second)
		w.setDriverDown(false)
		w.whenHeld("stop", func() {
			w.advance(time.Minute)
			must.MapNotContainsKey(t, w.jwks(), old.keyID)
			must.True(t, w.onDisk(first, id).tokens[0] == old)
			w.edit(j)
			w.checkTrust()
		})
		w.advance(time.Minute)
		must.Positive(t, w.excused[blockLeft])
		w.settle()
	})

	t.Run("a revocation ends while the engine stops", func(t *testing.T) {
		w := settled(t, twoGroups([]input{id}, nil))
		old := w.onDisk(first, id).tokens[0]
		w.rotate("issuer.ES256", true)
		w.whenHeld("write", func() {
			w.beginStop()
			w.advance(time.Second)
			w.stop()
		})
		w.advance(time.Minute)
		must.MapNotContainsKey(t, w.jwks(), old.keyID)
		must.Positive(t, w.excused[taskStopped])
		w.settle()
	})

	t.Run("a revocation is resumed before a leaf that is read without a signal has been restored", func(t *testing.T) {
		w := settled(t, twoGroups([]input{leaf}, []input{rootsOf(noop)}))
		old := w.roots[0]
		w.revokeAndDieAtTheSwitch("signer.a")
		must.Nil(t, w.engine)
		must.True(t, old.key.revoked && w.onDisk(first, leaf).leaves[0].root == old)

		w.settle()
		must.False(t, slices.Contains(w.onDisk(second, roots).roots, old))
		must.Zero(t, w.excusedOf(trustFirst))
	})

	t.Run("the clock is set back to when a leaf was valid, whose root has been dropped", func(t *testing.T) {
		slow := leafOf(restart, 15*time.Minute)
		w := settled(t, twoGroups([]input{slow}, []input{rootsOf(noop)}))
		w.setDriverDown(true)
		w.advance(41 * time.Minute)
		must.False(t, slices.Contains(w.onDisk(second, roots).roots, w.inProcess(first, slow).leaves[0].root))
		w.jump(-35 * time.Minute)
		w.drain()
		must.Positive(t, w.excused[revived])
		w.settle()
	})

	t.Run("the write of a token outlasts the revocation of its key", func(t *testing.T) {
		quiet := id
		quiet.mode = noop
		w := settled(t, twoGroups([]input{quiet}, []input{quiet}))
		w.rotate("issuer.ES256", false)
		w.advance(3 * time.Minute) // the next key signs, and no token is from it yet
		w.whenHeld("write", func() {
			w.rotate("issuer.ES256", true)
			w.advance(2 * revokedGrace)
		})
		w.rotate(quiet.address(first), false)
		w.advance(time.Minute)
		must.Positive(t, w.excused[slowWrite])
		w.settle()
	})
}

// These take too many steps to build by hand. A change to how histories are generated
// makes other histories of them.
func TestSeedsThatReachARareState(t *testing.T) {
	for name, seed := range map[string]uint64{
		"a file is taken out of turn on a full disk":               40522,
		"a lease is renewed after the clock was set back":          46270,
		"a second key is revoked while a task is held in its stop": 46398,
		"a secret is read again after its token was revoked":       52788,
		"the clock is set back after a token was revoked":          72232,
		"a key is revoked while a stopped task starts again":       75898,
		"a task leaves during a stop, with its driver paused":      76174,
		"the engine dies just after it got a lease":                76209,
		"an instance comes back while its poststop task starts":    98851,
	} {
		t.Run(name, func(t *testing.T) { must.NoError(t, (&historian{}).live(seed, func(*world) {}).broken) })
	}
}
