package jobspec

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func inBatch(blocks string) string { return inJob("type = \"batch\"\n" + blocks + "\n" + app) }

func mustSchedule(t *testing.T, zone string, crons ...string) *Periodic {
	t.Helper()
	list := `crons = ["` + strings.Join(crons, `", "`) + `"]`
	return mustLoad(t, inBatch(block("periodic", list, fmt.Sprintf("time_zone = %q", zone))), Options{}).Periodic
}

func TestBlocksThatLaunchAJobAreChecked(t *testing.T) {
	periodic := func(lines ...string) string { return inBatch(block("periodic", lines...)) }
	runChecks(t, []check{
		{"too few fields", periodic(`cron = "* *" # here`), "error: is no schedule"},
		{"minute 61", periodic(`crons = ["@daily",`, `"61 * * * *"] # here`), "error: is no schedule"},
		{"seconds backwards", periodic(`cron = "50-10 * * * * * *" # here`), "error: 50-10 runs backwards"},
		{"hours backwards", periodic(`cron = "0 12,22-2/2 * * *" # here`), "error: 22-2 runs backwards"},
		{"months backwards", periodic(`cron = "0 0 1 November-FEB *" # here`), "error: runs backwards"},
		{"weekdays backwards", periodic(`cron = "0 0 * * FRI-MON" # here`), "error: runs backwards"},
		{"no such date", periodic(`cron = "0 0 30 2 *" # here`), "warning: matches no date"},
		{"both", periodic(`cron = "@daily" # here`, `crons = ["@daily"]`), "error: not both"},
		{"neither", inBatch("periodic {} # here"), "error: needs crons"},
		{"zone", periodic(`cron = "@daily"`, `time_zone = "Mars/Base" # here`), "error: No time zone"},
		{"service", inJob(app + `periodic { cron = "@daily" } # here`), `error: needs type = "batch"`},
		{"required and optional", inBatch(block("parameterized", `meta_required = ["a"]`, `meta_optional = ["a"] # here`)), "error: both required and optional"},
		{"payload of an ordinary job", inTask(`dispatch_payload { file = "x" } # here`), "warning: Only a job with a parameterized block"},
		{
			"dependency on a launch",
			inBatch("parameterized {}") + block(`job "other"`, taskBlock("t", `depends_on = ["shop/app/app"] # here`)),
			"error: no other job can wait",
		},
	})
}

func TestChangeOfTheClocksNeitherSkipsNorDoublesALaunch(t *testing.T) {
	for _, c := range []struct{ name, zone, cron, from, want string }{
		{"skipped time", "America/New_York", "30 2 * * *", "2030-03-09T00:00:00-05:00", "09 02:30 -0500, 10 03:00 -0400, 11 02:30 -0400"},
		{"repeated time", "America/New_York", "30 1 * * *", "2030-11-02T00:00:00-04:00", "02 01:30 -0400, 03 01:30 -0400, 04 01:30 -0500"},
		{"from within the repeat", "America/New_York", "30 1 * * *", "2030-11-03T01:10:00-05:00", "04 01:30 -0500"},
		{"several in the gap", "Europe/Berlin", "0,30 2,3 * * *", "2030-03-31T00:00:00+01:00", "31 03:00 +0200, 31 03:30 +0200, 01 02:00 +0200"},
		{"every hour, back", "Europe/Berlin", "30 * * * *", "2030-10-27T02:00:00+02:00", "27 02:30 +0200, 27 02:30 +0100, 27 03:30 +0100"},
		{"every hour, forward", "Europe/Berlin", "30 * * * *", "2030-03-31T01:00:00+01:00", "31 01:30 +0100, 31 03:30 +0200"},
		{"no midnight", "America/Havana", "@daily", "2030-03-09T12:00:00-05:00", "10 01:00 -0400, 11 00:00 -0400"},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := mustSchedule(t, c.zone, c.cron)
			at, err := time.Parse(time.RFC3339, c.from)
			must.NoError(t, err)
			for want := range strings.SplitSeq(c.want, ", ") {
				at = p.Next(at)
				must.Eq(t, want, at.Format("02 15:04 -0700"))
			}
		})
	}
}

func TestDailyJobLaunchesOnceOnEachDayOfALeapYear(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, zone := range []string{"UTC", "America/New_York", "Europe/London", "Australia/Lord_Howe", "America/Santiago"} {
		for hour := range 4 {
			p := mustSchedule(t, zone, fmt.Sprintf("%d %d * * *", random.IntN(60), hour))
			at := time.Date(2040, 1, 1, 0, 0, -1, 0, p.Zone)
			for day := 1; day <= 366; day++ {
				at = p.Next(at)
				must.Eq(t, day, at.YearDay(), must.Sprint(zone, p.Crons, at))
			}
		}
	}
}

func TestTimeThatTwoExpressionsMatchComesOnce(t *testing.T) {
	p, at := mustSchedule(t, "UTC", "*/20 * * * *", "*/30 * * * *", "0 0 1 1 * 1999"), time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, want := range []string{"00:20", "00:30", "00:40", "01:00", "01:20"} {
		at = p.Next(at)
		must.Eq(t, want, at.Format("15:04"))
	}
}

func TestRangeOfWeekdaysThatEndsOnSundayHasIt(t *testing.T) {
	for cron, want := range map[string]string{
		"0 0 * * SAT-SUN": "Sat Sun Sat", "0 0 0 * * 5-7 *": "Fri Sat Sun", "0 0 * * 3-7/2": "Wed Fri Sun", "0 0 * * 4-0/2": "Thu Sat Thu", "0 0 * * 0-7": "Tue Wed Thu",
	} {
		p, at := mustSchedule(t, "UTC", cron), time.Date(2030, 1, 7, 12, 0, 0, 0, time.UTC) // a Monday
		for day := range strings.FieldsSeq(want) {
			at = p.Next(at)
			must.Eq(t, day, at.Format("Mon"), must.Sprint(cron))
		}
	}
}

func FuzzCron(f *testing.F) {
	for _, seed := range []string{"30 2 * * *", "* * * * * * *", "@weekly", "0 0 L * 5#2", "0 0 15W 2-1 5L", "50-10 5-2 * * *", "0 0 * * 6-1 2031-2030", "*/0 * * * *"} {
		f.Add(seed, uint32(1899356400))
	}
	zone, err := time.LoadLocation("America/New_York")
	must.NoError(f, err)
	f.Fuzz(func(t *testing.T, text string, seconds uint32) {
		if c, err := parseCron(text); err == nil {
			from := time.Unix(int64(seconds), 0).In(zone)
			next := c.next(from)
			must.True(t, next.IsZero() || next.After(from))
		}
	})
}
