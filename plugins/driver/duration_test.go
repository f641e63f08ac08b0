package driver_test

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/plugins/driver"
)

type timed struct {
	Wait  time.Duration `json:"wait"`
	Count int64         `json:"count"`
	Steps []struct {
		Pause *time.Duration `json:"pause"`
	} `json:"step"`
	Limits map[string]time.Duration `json:"limits"`
}

func TestDurationsAreWrittenWithAUnit(t *testing.T) {
	must.Eq(t, driver.Type{Kind: driver.String, Duration: true}, driver.OptionsOf[timed]()[0].Type)
	var c timed
	config := `{"wait": "30s", "count": 9007199254740993, "step": [{"pause": "1h30m"}], "limits": {"a": "5ms"}}`
	must.NoError(t, driver.Task{Config: []byte(config)}.Decode(&c))
	must.Eq(t, 30*time.Second, c.Wait)
	must.Eq(t, 9007199254740993, c.Count)
	must.Eq(t, 90*time.Minute, *c.Steps[0].Pause)
	must.Eq(t, 5*time.Millisecond, c.Limits["a"])
}

func TestDurationWithoutAUnitIsAProblemWithNoHook(t *testing.T) {
	const problem = `a duration needs a unit, as in "30s" or "1h30m"`
	config := []byte(`{"wait": "30", "step": [{"pause": "1s"}, {"pause": "soon"}]}`)
	must.Eq(t, []driver.OptionError{{Option: "wait", Problem: problem}, {Option: "step", Problem: problem}},
		driver.Info{Options: driver.OptionsOf[timed]()}.Problems(config))
	must.ErrorIs(t, driver.Task{Config: config}.Decode(new(timed)), driver.ErrFatal)
}

func TestRecordOfARunningTaskKeepsItsNanoseconds(t *testing.T) {
	var c timed
	must.NoError(t, driver.Task{Config: []byte(`{"wait": 30000000000}`)}.Decode(&c))
	must.Eq(t, 30*time.Second, c.Wait)
}

func FuzzDecodeFailsOnlyForGood(f *testing.F) {
	for _, seed := range []string{`null`, `[]`, `{"wait": []}`, `{"step": {"pause": "1s"}}`, `{"limits": ["1s"]}`, `{"wait": "1s"} x`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, config []byte) {
		if err := (driver.Task{Config: config}).Decode(new(timed)); err != nil {
			must.ErrorIs(t, err, driver.ErrFatal)
		}
	})
}
