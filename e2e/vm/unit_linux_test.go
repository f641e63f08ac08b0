package vm

import (
	"os/exec"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
)

// unitProcesses lists what is left in the unit's cgroup.
const unitProcesses = "cat /sys/fs/cgroup/system.slice/reconcile.service/cgroup.procs 2>/dev/null || true"

func appAndProxy(driver, app string) string {
	return group(witness("proxy", "raw_exec", sidecar), witness("app", driver, value+app))
}

func TestUnitKeepsTasksUntilItIsStopped(t *testing.T) {
	g := newGuest(t)
	must.Eq(t, "", g.sh("systemd-analyze verify --man=no "+unitFile+" 2>&1"))
	pids := g.start(appAndProxy("exec", "")).pids()
	g.noted("proxy start", "app start")

	for _, script := range []string{
		// Each status shows that the engine answers as soon as systemd takes it to be ready.
		"systemctl restart reconcile; reconcile status",
		"install -m 755 /opt/reconcile /usr/local/bin/reconcile; systemctl try-restart reconcile; reconcile status",
		"systemctl kill --kill-whom main --signal KILL reconcile",
	} {
		engine := g.property("reconcile", "MainPID")
		g.sh(script)
		must.Eq(t, pids, g.settle().pids(), must.Sprint(script))
		must.NotEq(t, engine, g.property("reconcile", "MainPID"))
	}
	g.sh("reconcile var put app value=two")
	g.noted("app HUP two")

	g.sh("systemctl stop reconcile")
	must.Eq(t, "", g.sh(unitProcesses))
	must.Eq(t, "success", g.property("reconcile", "Result"))
	g.notedInOrder("app stop", "proxy stop")

	g.sh("systemctl start reconcile")
	g.noted("proxy start", "app start")
	g.sh("reconcile stop")
	g.notedInOrder("app stop", "proxy stop")
	g.until("systemctl show --value --property ActiveState reconcile", "inactive")
}

func TestUnitReloadFailsOnABadEdit(t *testing.T) {
	g := newGuest(t)
	g.start(group(witness("a", "raw_exec", "")))
	g.noted("a start")

	g.write(jobFile, "job {")
	g.refused("systemctl reload reconcile", "failed")
	must.Eq(t, "active", g.property("reconcile", "ActiveState"))

	g.write(jobFile, group(witness("a", "raw_exec", ""), witness("b", "raw_exec", "")))
	g.sh("systemctl reload reconcile")
	g.noted("b start")
	g.sh("reconcile status --check")
}

func TestUnitWaitsForTasksThatOutlastItsStopTimeout(t *testing.T) {
	g := newGuest(t)
	g.overrideUnit("TimeoutStopSec=4s")
	g.start(appAndProxy("raw_exec", `shutdown_delay = "12s"`))
	g.noted("proxy start", "app start")

	g.sh("systemctl stop reconcile")
	must.Eq(t, "success", g.property("reconcile", "Result"))
	g.notedInOrder("app stop", "proxy stop")
}

func TestUnitWatchdogReplacesOnlyAStuckEngine(t *testing.T) {
	g := newGuest(t)
	g.overrideUnit("WatchdogSec=10s")
	pids := g.start(appAndProxy("raw_exec", "")).pids()
	g.noted("proxy start", "app start")
	g.until(`show() { systemctl show --value --property $1 reconcile; }
		(( $(show WatchdogTimestampMonotonic) - $(show ActiveEnterTimestampMonotonic) > 10000000 ))`, "")
	must.Eq(t, "0", g.property("reconcile", "NRestarts"))

	g.sh("systemctl kill --kill-whom main --signal STOP reconcile")
	g.until("systemctl show --value --property NRestarts reconcile", "1")
	must.Eq(t, pids, g.settle().pids())
	g.sh("journalctl --unit reconcile --grep 'goroutine 1 '")
	g.noted()
}

// The steps are those of the changelog and of "Upgrading" in docs/operations.md.
func TestUpgradeFromTheReleaseAndItsUnit(t *testing.T) {
	g := newGuest(t)
	unit, err := exec.Command("git", "show", servers.ReleasedCommit+":examples/systemd/reconcile.service").Output()
	must.NoError(t, err)
	g.write(unitFile, string(unit))
	g.sh("install -m 755 /opt/released /usr/local/bin/reconcile")
	pids := g.start(appAndProxy("raw_exec", `certificate "c" { change_mode = "restart" }`)).pids()
	g.noted("proxy start", "app start")

	g.sh(`/opt/reconcile validate /etc/reconcile/jobs
		install -m 755 /opt/reconcile /usr/local/bin/reconcile
		systemctl restart reconcile`)
	g.installUnit()
	g.sh("systemctl daemon-reload")
	must.Eq(t, pids, g.settle().pids())
	g.sh("reconcile var put app value=two")
	g.noted("app HUP two")

	g.sh("systemctl stop reconcile")
	must.Eq(t, "", g.sh(unitProcesses))
	g.notedInOrder("app stop", "proxy stop")
}
