package loop

import (
	"context"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestCallThatIsWithdrawnNeverReachesItsNode(t *testing.T) {
	r := newRig(t, spec("a", func(*Pass) Result { return Result{} }))
	var reached, ended bool
	ctx, cancel := context.WithCancel(t.Context())
	answer := r.Do(ctx, "a", Call{Before: func(Node) error { reached = true; return nil }, Finally: func() { ended = true }})
	cancel()
	must.ErrorIs(t, <-answer, ErrWithdrawn)
	r.drain()
	must.False(t, reached)
	must.True(t, ended)
}

func TestTimeIsUnseenOnlyWhenTheLoopLooksLate(t *testing.T) {
	var r *rig
	var unseen time.Duration
	l := New(func() time.Time { return r.clock }, func(_, _ View) {})
	r = &rig{Loop: l, t: t, clock: time.Unix(1000, 0)}
	l.Apply([]Spec{spec("a", func(p *Pass) Result {
		unseen = p.Unseen()
		return Result{WakeAt: r.clock.Add(time.Minute)}
	})})
	for _, step := range []struct{ passes, want time.Duration }{{0, 0}, {time.Minute, 0}, {time.Hour, time.Hour}, {time.Minute, time.Hour}} {
		r.clock = r.clock.Add(step.passes)
		r.drain()
		must.Eq(t, step.want, unseen)
	}
}
