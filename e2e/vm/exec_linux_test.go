package vm

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestExecConfinesATaskOnLinux61(t *testing.T) {
	g := newGuest(t)
	must.StrHasPrefix(t, "6.1.", g.sh("uname -r"))
	must.Eq(t, "cgroup2fs", g.sh("stat --file-system --format %T /sys/fs/cgroup"))

	// The files' modes let anyone in, so only the sandbox keeps the task out.
	g.write("/etc/reconcile/open", "untouched")
	g.sh("chmod 666 /etc/reconcile/open")
	g.start(group(witness("app", "exec", `
template {
  data        = "{{ with nomadVar \"app\" }}{{ .value }}{{ end }}"
  destination = "local/value"
  change_mode = "script"
  change_script {
    command = "/bin/sh"
    args    = ["-c", "kill -HUP $(cat local/pid)"]
    timeout = "1m"
  }
}`), witness("root", "exec", `user = "root"`)))
	g.noted("app start", "root start")
	g.sh("reconcile var put app value=two")
	g.noted("app HUP two")

	must.Eq(t, "nobody\nx", g.sh(`reconcile exec app -- sh -c 'id -un; echo long >tmp/f; echo x >tmp/f; ln tmp/f local/f; cat local/f'`))
	g.refused("reconcile exec app -- cat /etc/reconcile/open", "Permission denied")
	// Landlock has no rule for this before Linux 6.2.
	g.refused(`reconcile exec app -- perl -e 'truncate "/etc/reconcile/open", 0 or die $!'`, "Permission denied")
	must.Eq(t, "untouched", g.sh("cat /etc/reconcile/open"))
	g.refused("reconcile exec root -- cat /var/lib/reconcile/key", "Permission denied")
	g.refused("reconcile exec root -- reconcile status --data-dir /var/lib/reconcile", "engine.sock is for the engine's own user only")
}

func TestExecPassesTheConformanceSuite(t *testing.T) {
	newGuest(t).sh("reconcile driver test exec")
}
