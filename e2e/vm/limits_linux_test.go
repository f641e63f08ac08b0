package vm

import (
	"fmt"
	"testing"

	"github.com/shoenig/test/must"
)

func TestUnitEnforcesLimitsThroughRestarts(t *testing.T) {
	g := newGuest(t)
	const limits = "resources {\nmemory = 16\nmemory_max = 48\ncpu = 500\n}\n"
	pids := g.start(group(
		witness("app", "exec", limits+value+`certificate "c" {}`), witness("pinned", "raw_exec", "resources { cores = 1 }"), witness("free", "raw_exec", ""),
		`task "hog" {
  driver = "raw_exec"
  config {
    command = "sh"
    args    = ["-c", "until rm go; do sleep 1; done 2>/dev/null; exec dd if=/dev/zero of=/dev/null bs=64M count=1"]
  }
  resources { memory = 16 }
}`)).pids()
	g.noted("app start", "pinned start", "free start")
	read := func(task, files string) string {
		return g.sh(fmt.Sprintf("cd /sys/fs/cgroup$(cut -d: -f3 /proc/%d/cgroup); cat %s", pids["j/g.0/"+task], files))
	}
	const cgroups = "find /sys/fs/cgroup/system.slice/reconcile-tasks.service -mindepth 1 -name 'reconcile-*' | wc -l"

	g.sh(fmt.Sprintf("kill -KILL $(awk '/^PPid/ { print $2 }' /proc/%d/status)", pids["j/g.0/hog"]))
	g.sh("systemctl daemon-reload; systemctl restart reconcile")
	must.Eq(t, pids, g.settle().pids())
	must.Eq(t, "50331648\n16777216\n0\n19", read("app", "memory.max memory.low memory.swap.max cpu.weight"))
	must.Eq(t, "0", read("pinned", "cpuset.cpus"))
	must.Eq(t, "0::/system.slice/reconcile.service", g.sh(fmt.Sprintf("cat /proc/%d/cgroup", pids["j/g.0/free"])))
	must.Eq(t, "3", g.sh(cgroups))

	// systemd shares every mount, so one that the driver did not keep to itself would show here.
	must.Eq(t, "one\ntmpfs", g.sh("reconcile exec app -- sh -c 'cat /local/value; echo; touch /tmp/a /dev/shm/a; stat -fc %T /secrets/c/tls.key'"))
	must.Eq(t, "", g.sh("grep reconcile /proc/1/mountinfo || true; ls -d /local /tmp/a /dev/shm/a 2>/dev/null || true"))

	g.sh("touch /var/lib/reconcile/alloc/j/g.0/hog/go")
	g.until("reconcile events --json hog | grep -q 'out of memory'", "")
	g.sh("systemctl stop reconcile")
	must.Eq(t, "0", g.sh(cgroups))
	g.noted("app stop", "pinned stop", "free stop")

	g.write("/etc/reconcile/batch.hcl", `job "b" {
type = "batch"
task "hog" {
  driver = "raw_exec"
  config {
    command = "dd"
    args    = ["if=/dev/zero", "of=/dev/null", "bs=64M", "count=1"]
  }
  resources { memory = 16 }
}
}`)
	const run = "reconcile run --data-dir /etc/reconcile/data /etc/reconcile/batch.hcl 2>&1"
	must.StrContains(t, g.sh(run), "is not delegated")
	g.refused("systemd-run --scope -p Delegate=yes "+run, "out of memory")
}
