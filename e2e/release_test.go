package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
	"github.com/reconcile/reconcile/engine/api"
)

var buildRelease = sync.OnceValues(func() (string, error) {
	return servers.BuildRelease(filepath.Join(filepath.Dir(binary), "release"))
})

// startRelease starts a command of the released build.
func (s *site) startRelease(args ...string) *run {
	s.t.Helper()
	git := servers.Require(s.t, "git")
	if exec.Command(git, "cat-file", "-e", servers.ReleasedCommit).Run() != nil && os.Getenv("CI") != "true" {
		s.t.Skip("the release is not in this copy's history: use a full git clone")
	}
	released, err := buildRelease()
	must.NoError(s.t, err)
	cmd := s.command(args...)
	cmd.Path = released
	return s.startCommand(cmd)
}

func TestTakingOverALiveTaskFromTheReleaseDisturbsNothing(t *testing.T) {
	t.Parallel()
	const task = "j/g.0/w"
	s := newSite(t)
	s.write("value", "one")
	s.write("job.hcl", oneGroup("", `network {
  port "http" {}
}
`+witness("w", s.valueFrom("value", `change_mode = "signal"`)+`
env { URL = "http://${NOMAD_ADDR_http}" }
resources { memory = 64 }
identity "api" {
  aud         = ["api"]
  env         = true
  file        = true
  change_mode = "restart"
}
certificate "c" {
  dns_names   = ["localhost"]
  change_mode = "restart"
  pkcs12 { password = "changeit" }
}
template {
  data        = "PORT={{ env \"NOMAD_PORT_http\" }}"
  destination = "secrets/env"
  env         = true
  change_mode = "restart"
}`)))
	old := s.startRelease("run", "job.hcl")
	s.quiesce(task)
	pid := s.status()[task].PID
	credentials := func() []string {
		return []string{s.read(s.taskPath(task, "secrets/c/tls.crt")), s.read(s.taskPath(task, "secrets/nomad_api.jwt"))}
	}
	before := credentials()
	must.SliceNotContains(t, before, "")
	old.kill()

	r := s.start("run", "job.hcl")
	s.awaitState(task+"/template.secrets/env", api.Ready)
	s.quiesce(task)
	must.SliceEmpty(t, s.journal(task, "HUP"))
	s.write("value", "two")
	must.Eq(t, 1, s.awaitNote(task, "HUP", "two"))
	s.quiesce(task)
	must.Eq(t, pid, s.status()[task].PID)
	must.Len(t, 1, s.journal(task, "start"))
	must.Eq(t, before, credentials())

	must.Eq(t, 0, r.interrupt())
	must.False(t, alive(pid))
}

func TestNewDefaultsReachATaskOfTheReleaseAtItsNextStart(t *testing.T) {
	t.Parallel()
	const task = "j/g.0/w"
	s := newSite(t)
	s.write("job.hcl", oneGroup("", shellTask("w", `echo "$KEY $HEAP $(cat local/key)" >> local/starts; `+witnessScript, `
env {
  KEY  = uuidv4()
  HEAP = "${NOMAD_MEMORY_LIMIT}"
}
template {
  data        = "${uuidv4()}"
  destination = "local/key"
  change_mode = "restart"
}`)))
	old := s.startRelease("run", "job.hcl")
	s.quiesce(task)
	old.kill()
	must.SliceEmpty(t, s.plan("job.hcl").Changes)
	key := s.read(s.taskPath(task, "local/key"))
	for range 2 {
		r := s.start("run", "job.hcl")
		s.awaitState(task+"/template.local/key", api.Ready)
		s.quiesce(task)
		must.Eq(t, key, s.read(s.taskPath(task, "local/key")))
		must.SliceEmpty(t, s.plan("job.hcl").Changes)
		must.Len(t, 1, s.journal(task, "start"))
		r.kill()
	}

	r := s.start("run", "job.hcl")
	s.awaitState(task, api.Running)
	s.do("restart", "w")
	s.eventually("it has restarted", func() bool { return len(s.journal(task, "start")) == 2 })
	seen := strings.Fields(s.read(s.taskPath(task, "local/starts")))
	must.Len(t, 6, seen)
	must.Eq(t, []string{"${NOMAD_MEMORY_LIMIT}", "300"}, []string{seen[1], seen[4]})
	must.Eq(t, []string{seen[0], seen[2]}, []string{seen[3], seen[5]})

	s.do("stop")
	must.Eq(t, 0, r.wait())
	s.start("run", "job.hcl")
	s.eventually("a new run has started it", func() bool { return len(s.journal(task, "start")) == 3 })
	seen = strings.Fields(s.read(s.taskPath(task, "local/starts")))
	must.Len(t, 9, seen)
	must.NotEq(t, seen[0], seen[6])
	must.NotEq(t, seen[2], seen[8])
}
