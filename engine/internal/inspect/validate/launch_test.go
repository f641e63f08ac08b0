package validate

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/inspect/outline"
	"github.com/reconcile/reconcile/engine/internal/inspect/outline/outlinetest"
	"github.com/reconcile/reconcile/plugins/driver"
)

func TestAJobCannotBeNamedAsALaunch(t *testing.T) {
	for name, want := range map[string]string{"j@periodic-1": "job-named-as-launch", "j@dispatch-1-0a1b2c3d": "job-named-as-launch", "j@home": ""} {
		g := outlinetest.Group(t, `task "t" { driver = "d" }`)
		g.Job.Name = name
		must.Eq(t, want, rulesOf(Jobs([]*outline.Group{g}, withDriver(driver.Capabilities{}), nil)))
	}
}
