package e2e

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/e2e/servers"
)

func TestLaunchInAContainerLeavesOnlyWhatIsInItsVolume(t *testing.T) {
	t.Parallel()
	podman := servers.StartPodmanApart(t)
	s := newSite(t)
	s.env = []string{"CONTAINER_HOST=" + podman.Host}
	s.write("job.hcl", oneGroup("type = \"batch\"\nparameterized {}", noRetries+fmt.Sprintf(`
network { mode = "bridge" }
volume "data" { source = "results" }
task "t" {
  driver = "podman"
  user   = "1234"
  config {
    image = %q
    args  = ["sh", "-c", "/local/script > /data/result"]
  }
  dispatch_payload { file = "script" }
  volume_mount {
    volume      = "data"
    destination = "/data"
  }
}`, servers.PodmanImage)))
	s.write("script", "#!/bin/sh\necho done\n")
	r := s.startCommand(podman.Enter(s.command("run", "job.hcl")))
	s.awaitLaunches(0, "")
	s.do("dispatch", "--wait", "j", "script")
	dispatched := time.Now()
	s.eventually("the launch's network is gone", func() bool {
		containers, err := podman.Containers(t.Context())
		return err == nil && len(containers) == 0
	})
	must.Less(t, 50*time.Second, time.Since(dispatched), must.Sprint("it was left to time out"))

	s.write("job.hcl", "job \"other\" {\n"+witness("t", "")+"}\n")
	s.do("reload", "--prune")
	s.eventually("the launch is garbage", func() bool { return len(garbage(s)) == 1 })
	s.do("gc")
	left, err := filepath.Glob(s.path(".reconcile/*/j@*"))
	must.NoError(t, err)
	must.SliceEmpty(t, left)
	must.Eq(t, "done\n", s.read(".reconcile/volumes/results/result"))

	must.Eq(t, 0, r.interrupt())
}
