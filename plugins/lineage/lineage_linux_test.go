package lineage

import (
	"os/exec"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"
)

// start returns a process with a soft limit, and in a session of its own.
func start(t *testing.T, limit uint64) *exec.Cmd {
	if NewMark() == 0 {
		t.Skip("a hard RLIMIT_LOCKS leaves no room for marks")
	}
	cmd := exec.CommandContext(t.Context(), "sleep", "600")
	cmd.SysProcAttr = &unix.SysProcAttr{Setsid: true}
	must.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	must.NoError(t, unix.Prlimit(cmd.Process.Pid, unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: limit, Max: unix.RLIM_INFINITY}, nil))
	return cmd
}

func TestATaskAndItsScriptsAloneBelongTogether(t *testing.T) {
	of := func(limit uint64) Lineage {
		pid := start(t, limit).Process.Pid
		listed, err := listedLimit(pid)
		must.NoError(t, err)
		must.Eq(t, limit, listed)
		l, err := Of(pid)
		must.NoError(t, err)
		return l
	}
	m := NewMark()
	task, unmarked := of(uint64(m)), of(unix.RLIM_INFINITY)
	must.True(t, task.SameTask(of(uint64(m.Script(7)))))
	must.False(t, task.SameTask(of(uint64(NewMark()))))
	must.False(t, task.SameTask(unmarked))
	must.True(t, unmarked.SameTask(unmarked))
	must.False(t, unmarked.SameTask(of(1024)))
}

func TestAMarkThatCannotBeReadIsAnError(t *testing.T) {
	cmd := start(t, uint64(NewMark()))
	must.NoError(t, cmd.Process.Kill())
	must.Error(t, cmd.Wait())
	_, err := MarkOf(cmd.Process.Pid)
	must.Error(t, err)
	_, err = listedLimit(cmd.Process.Pid)
	must.Error(t, err)
	_, err = Of(0)
	must.Error(t, err)
}
