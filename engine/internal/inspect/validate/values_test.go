package validate

import (
	"slices"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/inspect/outline"
	"github.com/reconcile/reconcile/engine/internal/inspect/outline/outlinetest"
	"github.com/reconcile/reconcile/jobspec"
	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/host"
)

func TestDriverJudgesTheValuesThatAreFinal(t *testing.T) {
	type config struct {
		Colour string        `json:"colour"`
		Lights []string      `json:"lights"`
		Wait   time.Duration `json:"wait"`
	}
	h := host.New(host.Config{Builtins: []host.Builtin{{Info: driver.Info{
		Name: "d", Options: driver.OptionsOf[config](),
		CheckConfig: func(task driver.Task) error {
			c := config{Colour: "red"}
			switch err := task.Decode(&c); {
			case err != nil:
				return err
			case c.Colour != "red":
				return driver.BadOption("colour", "it must be red")
			case slices.ContainsFunc(c.Lights, func(light string) bool { return light != "red" }):
				return driver.BadOption("lights", "all must be red")
			}
			return nil
		},
	}}}})
	defer h.Close()
	for option, want := range map[string]string{
		`colour = "red"`:      "",
		`colour = "blue"`:     "colour: it must be red.",
		`colour = "${LATER}"`: "",
		`lights = ["red", "${LATER}", "${NOMAD_TASK_NAME}"]`: "",
		`lights = ["${LATER}", "blue"]`:                      "lights: all must be red.",
		`wait = "30s"`:                                       "",
		`wait = 30`:                                          `wait: a duration needs a unit, as in "30s" or "1h30m".`,
	} {
		g := outlinetest.Group(t, "task \"t\" {\ndriver = \"d\"\n"+outlinetest.Template("local/env", "LATER=red", "env = true")+"\nconfig {\n"+option+"\n}\n}")
		drivers := AskDrivers(t.Context(), h, []*jobspec.Job{g.Job})
		must.Eq(t, "", rulesOf(Jobs([]*outline.Group{g}, drivers, nil)))
		got := ""
		for _, d := range drivers.Values(t.Context(), h) {
			got += d.Detail
			block, _ := g.Tasks[0].Loaded.ConfigOption("")
			must.Eq(t, block.Start.Line+1, d.Range.Start.Line)
		}
		must.Eq(t, want, got)
	}
}
