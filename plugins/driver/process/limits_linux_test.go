package process_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/cgroup"
)

var limits = driver.Limits{MemoryBytes: 32 << 20, ReservedMemoryBytes: 16 << 20, CPUShares: 500, CPUs: []int{0}}

// hog takes twice the limit.
const hog = "dd if=/dev/zero of=/dev/null bs=64M count=1"

// limited gives a task limits, and returns a function that lists its cgroups.
func limited(t *testing.T, task *driver.Task) (cgroups func() []string) {
	plan, obstacles := cgroup.NewPlan(os.Getenv("RECONCILE_CGROUP"), "", limits)
	if len(obstacles) > 0 {
		t.Skipf("make test-vm covers limits, as here %v", obstacles)
	}
	task.Limits = limits
	return func() (found []string) {
		for _, prefix := range plan.Group() {
			dirs, err := filepath.Glob(prefix + "*-" + task.ID)
			must.NoError(t, err)
			found = append(found, dirs...)
		}
		return found
	}
}

func TestLimitsHoldForATaskAndItsCommands(t *testing.T) {
	r := newRig(t)
	task := r.shell("grep Cpus_allowed_list /proc/self/status; exec sleep 600")
	cgroups := limited(t, &task)
	r.start(task)
	awaitOutput(t, task, "Cpus_allowed_list:\t0\n")
	settings, err := exec.Command("sh", append([]string{"-c",
		`for d; do cd $d; grep -s . memory.limit_in_bytes memory.max memory.low cpu.shares cpu.weight; done; true`, "sh"}, cgroups()...)...).Output()
	must.NoError(t, err)
	must.SliceContains(t, []string{
		"memory.limit_in_bytes:33554432\ncpu.shares:500\n",
		"memory.max:33554432\nmemory.low:16777216\ncpu.weight:19\n",
	}, string(settings))

	result, err := r.Script(t.Context(), task.ID, []string{"sh", "-c", hog + "; exit $?"}, time.Minute)
	must.NoError(t, err)
	must.Eq(t, 137, result.Code)
	must.NoError(t, r.Stop(t.Context(), task.ID, "SIGKILL", 0))
	must.False(t, r.exit(task).OutOfMemory, must.Sprint("a stop is no lack of memory"))
	must.SliceEmpty(t, cgroups())

	ran, err := r.Run(t.Context(), task, driver.Command{Argv: strings.Fields(hog)})
	must.NoError(t, err)
	must.Eq(t, "SIGKILL", ran.Signal)
	must.SliceEmpty(t, cgroups())
}

func TestOnlyAKillForWantOfMemoryIsNamedAsOne(t *testing.T) {
	r := newRig(t)
	for script, want := range map[string]bool{"exec " + hog: true, hog + "; exit $?": true, hog + "; exit 3": false, "kill -KILL $$": false} {
		task := r.shell(script)
		cgroups := limited(t, &task)
		r.start(task)
		must.Eq(t, want, r.exit(task).OutOfMemory, must.Sprint(script))
		must.SliceEmpty(t, cgroups())
	}
}

func TestCgroupGoesWithATaskThatEndsWhileItsDriverIsDown(t *testing.T) {
	r := newRig(t)
	// One process leaves all that the driver knows it by, but for the cgroup.
	task := r.shell(`(setsid prlimit --locks=unlimited sh -c 'echo $$ >stray; exec sleep 600' &); until test -e go; do sleep 0.01; done; exec ` + hog)
	cgroups := limited(t, &task)
	main, stray := hold(t, r.start(task).PID), heldFrom(t, task, "stray")
	r.killDriver()
	touch(t, task, "go")
	must.NoError(t, main.Wait(t.Context()))
	must.SliceNotEmpty(t, cgroups())

	must.True(t, r.exit(task).OutOfMemory)
	must.SliceEmpty(t, cgroups())
	must.True(t, stray.Exited())
}

func TestCgroupOfAStartThatACrashCutShortGoes(t *testing.T) {
	r := newRig(t)
	task := r.task("sleep", "600")
	cgroups := limited(t, &task)
	main := hold(t, r.start(task).PID)
	r.killDriver()
	must.NoError(t, main.Signal(syscall.SIGKILL))
	must.NoError(t, main.Wait(t.Context()))
	record, err := os.ReadFile(r.record(task))
	must.NoError(t, err)
	must.NoError(t, os.Truncate(r.record(task), int64(strings.IndexByte(string(record), '\n')+1)))

	must.NoError(t, r.Forget(t.Context(), task.ID))
	must.SliceEmpty(t, cgroups())
}

func TestTaskWithoutLimitsStaysInTheDriversCgroup(t *testing.T) {
	r := newRig(t)
	output := r.run(r.shell("cat /proc/self/cgroup; echo; cat /proc/$PPID/cgroup"))
	own, drivers, _ := strings.Cut(output, "\n\n")
	must.Eq(t, drivers, own+"\n")
}
