package process_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/driver"
)

const awaitGo = `until test -e go; do sleep 0.01; done; `

func TestExitStatusOutlivesEngineAndDriver(t *testing.T) {
	r := newRig(t)
	task := r.shell(awaitGo + `echo last; exit 42`)
	r.start(task)
	pid, err := r.PID(t.Context())
	must.NoError(t, err)
	served := hold(t, pid)

	must.NoError(t, r.host.Close())
	must.False(t, served.Exited())
	touch(t, task, "go")
	eventually(t, served.Exited)

	r.attach()
	must.Eq(t, 42, r.exit(task).Code)
	must.Eq(t, "last\n", logOf(task, "stdout"))
	must.NoError(t, r.Forget(t.Context(), task.ID))
	_, err = r.Recover(t.Context(), task.ID, nil)
	must.ErrorIs(t, err, driver.ErrGone)
}

func TestAdoptedTaskGetsSignalsAndKeepsItsStatus(t *testing.T) {
	r := newRig(t)
	task := r.shell(`trap 'exit 9' USR1; echo ready; ` + awaitGo)
	main := hold(t, r.start(task).PID)
	awaitOutput(t, task, "ready")
	r.killDriver()

	must.NoError(t, r.Signal(t.Context(), task.ID, "SIGUSR1"))
	code := r.exit(task).Code
	var name unix.Utsname
	must.NoError(t, unix.Uname(&name))
	var major, minor int
	_, err := fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor)
	must.NoError(t, err)
	if major*100+minor >= 615 || code != -1 {
		must.Eq(t, 9, code)
	}
	must.True(t, main.Exited())
}

func TestNoLogLineIsLostWhenTheDriverIsKilled(t *testing.T) {
	r := newRig(t)
	task := r.shell(`i=0; until test -e go; do printf $i; echo; i=$((i+1)); done; echo end`)
	task.Logs.MaxFiles, task.Logs.MaxFileBytes = 1<<20, 50_000
	r.start(task)
	for range 5 {
		before := len(logOf(task, "stdout"))
		eventually(t, func() bool { return len(logOf(task, "stdout")) > before+20_000 })
		r.killDriver()
		_, err := r.Recover(t.Context(), task.ID, nil)
		must.NoError(t, err)
	}
	touch(t, task, "go")
	r.exit(task)

	lines := strings.Fields(logOf(task, "stdout"))
	for i, line := range lines[:len(lines)-1] {
		if line != strconv.Itoa(i) {
			t.Fatalf("line %d is %q", i, line)
		}
	}
	must.Eq(t, "end", lines[len(lines)-1])

	files, err := filepath.Glob(filepath.Join(task.Logs.Dir, "stdout.*"))
	must.NoError(t, err)
	must.Greater(t, 1, len(files))
	for _, file := range files {
		data, err := os.ReadFile(file)
		must.NoError(t, err)
		must.True(t, bytes.HasSuffix(data, []byte("\n")) && len(data) <= 50_000, must.Sprint(file))
	}
}

func TestTaskRunsOnWhenItsOutputCannotBeWritten(t *testing.T) {
	r := newRig(t)
	task := r.shell(awaitGo + `seq 500000; echo $$ >past; until test -e healed; do sleep 0.01; done; echo healed`)
	r.start(task)
	logs := filepath.Dir(task.Logs.Dir)
	must.NoError(t, os.RemoveAll(logs))
	must.NoError(t, os.WriteFile(logs, nil, 0o600))
	touch(t, task, "go")
	heldFrom(t, task, "past")

	must.NoError(t, os.Remove(logs))
	touch(t, task, "healed")
	awaitOutput(t, task, "healed")
}

func TestLinkInPlaceOfTheLogFolderReachesNothing(t *testing.T) {
	r := newRig(t)
	outside := t.TempDir()
	task := r.task("echo", "hello")
	task.Logs.Dir = filepath.Join(task.AllocDir, "logs", "task")
	must.NoError(t, os.Symlink(outside, filepath.Dir(task.Logs.Dir)))
	_, err := r.Start(t.Context(), task)
	must.ErrorContains(t, err, "log folder")
	left, err := os.ReadDir(outside)
	must.NoError(t, err)
	must.SliceEmpty(t, left)
}

func TestBystanderWithAStoredPIDGetsNoSignal(t *testing.T) {
	r := newRig(t)
	task := r.task("sleep", "600")
	status := r.start(task)
	main := hold(t, status.PID)
	r.killDriver()
	must.NoError(t, main.Signal(syscall.SIGKILL))
	eventually(t, main.Exited)

	record, err := os.ReadFile(r.record(task))
	must.NoError(t, err)
	startOf := func(stat []byte) string { return strings.Fields(string(stat[bytes.LastIndexByte(stat, ')'):]))[20] }
	eventually(t, func() bool {
		stat, err := exec.Command("cat", "/proc/self/stat").Output()
		return err == nil && startOf(stat) != startOf(record)
	})
	cmd := exec.Command("sleep", "600")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	must.NoError(t, cmd.Start())
	bystander := hold(t, cmd.Process.Pid)
	defer func() { _ = errors.Join(cmd.Process.Kill(), cmd.Wait()) }()

	record = bytes.Replace(record, fmt.Appendf(nil, "\n%d (", status.PID), fmt.Appendf(nil, "\n%d (", bystander.PID), 1)
	must.NoError(t, os.WriteFile(r.record(task), record, 0o600))
	handle := bytes.Replace(status.Handle, fmt.Appendf(nil, `"pid":%d`, status.PID), fmt.Appendf(nil, `"pid":%d`, bystander.PID), 1)

	status, err = r.Recover(t.Context(), task.ID, handle)
	must.NoError(t, err)
	must.Eq(t, bystander.PID, status.PID)
	must.Eq(t, -1, status.Exit.Code)
	must.ErrorIs(t, r.Signal(t.Context(), task.ID, "SIGKILL"), driver.ErrGone)
	must.NoError(t, r.Stop(t.Context(), task.ID, "SIGKILL", 0))
	must.NoError(t, r.Forget(t.Context(), task.ID))

	_, err = r.Recover(t.Context(), task.ID, handle)
	must.ErrorIs(t, err, driver.ErrGone)
	must.False(t, bystander.Exited())
}

func TestTaskOfAnEarlierBootIsGone(t *testing.T) {
	r := newRig(t)
	task := r.task("sleep", "600")
	lookalike := hold(t, r.start(task).PID)
	r.killDriver()
	record, err := os.ReadFile(r.record(task))
	must.NoError(t, err)
	must.NoError(t, os.WriteFile(r.record(task), bytes.Replace(record, []byte(`"boot":"`), []byte(`"boot":"x`), 1), 0o600))

	_, err = r.Recover(t.Context(), task.ID, nil)
	must.ErrorIs(t, err, driver.ErrGone)
	must.NotNil(t, r.start(task).Exit, must.Sprint("an ID starts once"))
	must.NoError(t, r.Forget(t.Context(), task.ID))
	must.False(t, lookalike.Exited())
}

func TestRecordAndHandleStandInForEachOther(t *testing.T) {
	for name, damage := range map[string]func(record string, handle []byte) ([]byte, error){
		"garbled handle":   func(_ string, h []byte) ([]byte, error) { return h[:len(h)/2], nil },
		"deleted record":   func(record string, h []byte) ([]byte, error) { return h, os.Remove(record) },
		"truncated record": func(record string, h []byte) ([]byte, error) { return h, os.Truncate(record, 40) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			task := r.shell(awaitGo + `echo still; exec sleep 600`)
			started := r.start(task)
			r.killDriver()
			handle, err := damage(r.record(task), started.Handle)
			must.NoError(t, err)

			status, err := r.Recover(t.Context(), task.ID, handle)
			must.NoError(t, err)
			must.Eq(t, started.PID, status.PID)
			touch(t, task, "go")
			awaitOutput(t, task, "still")
			must.NoError(t, r.Stop(t.Context(), task.ID, "SIGKILL", 0))
		})
	}
}

func TestUnreadableRecordIsNeverTakenForNoTask(t *testing.T) {
	r := newRig(t)
	task := r.task("sleep", "600")
	hold(t, r.start(task).PID)
	r.killDriver()
	for _, tc := range [][2]string{{`{"format":2}` + "\n", "newer driver"}, {`{"form`, "damaged"}} {
		must.NoError(t, os.WriteFile(r.record(task), []byte(tc[0]), 0o600))
		_, err := r.Recover(t.Context(), task.ID, nil)
		must.ErrorIs(t, err, driver.ErrRetry)
		must.ErrorContains(t, err, tc[1])
		_, err = r.Start(t.Context(), task)
		must.ErrorContains(t, err, tc[1])
	}
}
