package e2e

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func TestASourceBesideTheJobMayHaveTheNameOfItsDestination(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("app.conf", "{{ add 1 2 }}")
	s.write("job.hcl", oneGroup("", shellTask("t", "exec sleep 1000", "template {\nsource = \"app.conf\"\ndestination = \"app.conf\"\nchange_mode = \"noop\"\n}")))
	must.Eq(t, "3", s.do("render", "job.hcl"))

	s.start("run", "job.hcl")
	s.awaitState(theTask, api.Running)
	must.Eq(t, "3", s.read(s.taskPath(theTask, "app.conf")))
}
