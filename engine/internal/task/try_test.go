package task

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
)

func TestSignalIsATryOfAnUnfinishedInputUnlessTheTaskWasCrashing(t *testing.T) {
	const job = "group \"g\" {\ntask \"t\" {\ndriver = \"raw_exec\"\nconfig { command = \"t\" }\n}\n}\n"
	for name, c := range map[string]struct {
		before []string
		tried  bool
	}{
		"it never crashed":    {[]string{"wait 2s"}, true},
		"it has just crashed": {[]string{"exit 1", "wait 2s", "wait 2s"}, false},
		"it crashed long ago": {[]string{"exit 1", "wait 2s", "wait 1m"}, true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, job)
			s.play("input edited restart; write edited; input other signal; write other")
			s.play(c.before...)

			s.machine = s.machine.reloaded(false)
			edited := s.input("edited")
			edited.Value.Outdated = true
			s.play("write other")
			must.StrContains(t, s.out.String(), "signal SIGHUP")
			must.Eq(t, c.tried, s.machine.pass.status.Try.Had([]loop.Address{edited.Address}))

			s.play("write edited")
			must.True(t, s.machine.pass.status.Try.Had([]loop.Address{edited.Address}))
		})
	}
}
