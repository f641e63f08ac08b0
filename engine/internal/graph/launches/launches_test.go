package launches

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/jobspec"
)

var noon = time.Date(2030, 6, 1, 12, 0, 0, 0, time.UTC)

func schedule(t *testing.T, cron string) *jobspec.Periodic {
	t.Helper()
	text := fmt.Sprintf("job \"j\" {\ntype = \"batch\"\nperiodic { cron = %q }\ntask \"t\" { driver = \"raw_exec\" }\n}", cron)
	set, diags := jobspec.Load([]string{"-"}, jobspec.Options{Stdin: strings.NewReader(text)})
	must.False(t, diags.HasErrors(), must.Sprint(diags))
	return set.Jobs[0].Periodic
}

func TestWhichTicksAreDue(t *testing.T) {
	const second, year = time.Second, 365 * 24 * time.Hour
	for _, c := range []struct {
		name, cron   string
		upSince, now time.Duration // after noon, when the schedule began
		want         string
	}{
		{"too early", "@hourly", 0, time.Hour - 1, ""},
		{"on time", "@hourly", 0, time.Hour, "1h0m0s "},
		{"a busy engine", "* * * * * * *", 0, 3 * second, "1s 2s 3s "},
		{"a restart", "* * * * * * *", 2500 * time.Millisecond, 3 * second, "2s(missed) 3s "},
		{"a night's sleep", "@hourly", 0, 570 * time.Minute, "9h0m0s(missed) "},
		{"a year's downtime", "* * * * * * *", year, year, "8760h0m0s(missed) "},
		{"a clock set back", "* * * * * * *", 0, -time.Hour, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := schedule(t, c.cron)
			h, _ := History{}.Following(p, noon)
			var got string
			for {
				tick, due := h.Due(p, noon.Add(c.upSince), noon.Add(c.now))
				if !due {
					break
				}
				h.Through = tick.At
				got += tick.At.Sub(noon).String() + map[bool]string{true: "(missed) ", false: " "}[tick.Missed]
			}
			must.Eq(t, c.want, got)
		})
	}
}

func TestOnlyAnUnchangedScheduleIsCaughtUpOn(t *testing.T) {
	hourly, edited, later := schedule(t, "@hourly"), schedule(t, "5 * * * *"), noon.Add(150*time.Minute)
	h, _ := History{}.Following(hourly, noon)

	same, changed := h.Following(schedule(t, "@hourly"), later)
	must.False(t, changed)
	must.Eq(t, noon.Add(time.Hour), same.Next(hourly))

	other, _ := h.Following(edited, later)
	must.Eq(t, noon.Add(185*time.Minute), other.Next(edited))

	h.Stopped = true
	h, _ = h.Following(hourly, noon)
	must.True(t, h.Next(hourly).IsZero())
	h.Stopped = false
	h, _ = h.Following(hourly, later)
	must.Eq(t, noon.Add(3*time.Hour), h.Next(hourly))
}

func TestHistoryKeepsTheLatestAndTheLastFailure(t *testing.T) {
	var h History
	for i := range 30 {
		r := Result{ID: strconv.Itoa(i), Outcome: Completed}
		if i == 2 || i == 5 {
			r.Outcome = Failed
		}
		h = h.With(r)
	}
	must.Len(t, kept+1, h.Finished)
	must.True(t, h.Has("5") && h.Has("20") && h.Has("29"))
	h = h.With(Result{ID: "30", Outcome: Failed})
	must.Len(t, kept, h.Finished)
	must.False(t, h.Has("5"))
}
