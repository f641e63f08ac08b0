package validate

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/inspect/outline"
	"github.com/reconcile/reconcile/engine/internal/inspect/outline/outlinetest"
	"github.com/reconcile/reconcile/plugins/driver"
)

func TestAJobThatNeedsWhatItsDriverLacksIsTold(t *testing.T) {
	for _, c := range []struct {
		group, task string
		needs       driver.Capabilities
		want        string
	}{
		{`volume "v" { source = "v" }`, "volume_mount {\nvolume = \"v\"\ndestination = \"/v\"\n}", driver.Capabilities{Mounts: true}, "driver-cannot-do-this"},
		{`network { mode = "bridge" }`, "", driver.Capabilities{Network: true}, "driver-cannot-do-this"},
		{"network {\ndns { servers = [\"192.0.2.1\"] }\n}", "", driver.Capabilities{Network: true}, "driver-cannot-do-this"},
		{"", "resources { memory = 64 }", driver.Capabilities{Limits: true}, "limits-not-enforced"},
	} {
		groups := []*outline.Group{outlinetest.Group(t, c.group+"\ntask \"t\" {\ndriver = \"d\"\n"+c.task+"\n}")}
		diags := Jobs(groups, withDriver(driver.Capabilities{}), nil)
		must.Eq(t, c.want, rulesOf(diags))
		must.Eq(t, !c.needs.Limits, diags[0].BlocksRun)
		must.SliceEmpty(t, Jobs(groups, withDriver(c.needs), nil))
	}
}
