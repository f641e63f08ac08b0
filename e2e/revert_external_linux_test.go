package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func TestAnExternalServiceThatABadValueLeavesDownIsReverted(t *testing.T) {
	t.Parallel()
	for name, onBad := range map[string]string{"its restart fails": "exit 1", "it dies soon after": `limit="timeout 1"`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newOutsiderSite(t)
			s.write("restart.sh", fmt.Sprintf(`cd %s
[ -e svc.pid ] && kill "$(cat svc.pid)"
rm -f svc.pid
grep -q bad etc/value && %s
$limit sh service.sh &
until [ -s svc.pid ]; do sleep 0.05; done`, s.dir, onBad))
			s.writeJob(s.byPIDFile()+fmt.Sprintf(`restart_command = ["/bin/sh", %q]`, s.path("restart.sh")), `change_mode = "restart"`)
			s.write("job.hcl", strings.Replace(s.read("job.hcl"), "task ", "update {\nauto_revert = true\nmin_healthy_time = \"3s\"\nhealthy_deadline = \"5s\"\n}\ntask ", 1))
			r := s.run()
			s.awaitDown()
			s.write("value", "two")
			s.awaitInstalled("two")
			s.startService("two")
			first := s.await(outsider, "owes nothing", func(r api.Resource) bool { return r.Healthy && len(r.Owed) == 0 }).PID

			s.write("value", "bad")
			back := s.await(outsider, "is reverted", func(r api.Resource) bool {
				return strings.Contains(r.Error, "it was reverted") && r.PID != 0 && r.PID != first
			})
			must.Eq(t, back.PID, s.noted("start", "two"))
			must.Eq(t, 1, r.count("reverting it"))

			s.write("value", "three")
			s.awaitFollowed(s.noted("start", "three"))
		})
	}
}
