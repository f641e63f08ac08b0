package jobspec

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestRescheduleDelayGrowsAsItsFunctionSays(t *testing.T) {
	for growth, want := range map[Growth][]time.Duration{
		Constant:    {5, 5, 5, 5, 5, 5},
		Exponential: {5, 10, 20, 30, 30, 30},
		Fibonacci:   {5, 5, 10, 15, 25, 30},
	} {
		for attempts, delay := range want {
			must.Eq(t, delay, Reschedule{Delay: 5, MaxDelay: 30, Growth: growth}.DelayAfter(attempts), must.Sprint(growth, attempts))
		}
	}
}

func TestRescheduleIsDecodedOverItsJobsAndTheDefaults(t *testing.T) {
	const day = 24 * time.Hour
	of := func(lines ...string) string { return block("reschedule", lines...) }
	for name, c := range map[string]struct {
		job, group string
		want       *Reschedule
	}{
		"none":      {},
		"a service": {"", of(), &Reschedule{0, day, true, 30 * time.Second, time.Hour, Exponential}},
		"a batch":   {`type = "batch"`, of(), &Reschedule{1, day, false, 5 * time.Second, time.Hour, Constant}},
		"attempts":  {of("attempts = 0"), "", &Reschedule{0, day, false, 30 * time.Second, time.Hour, Exponential}},
		"merged": {
			of("attempts = 3", `delay = "1s"`, `interval = "1h"`), of(`delay = "2s"`, `delay_function = "fibonacci"`, `max_delay = "1m"`, "unlimited = true"),
			&Reschedule{3, time.Hour, true, 2 * time.Second, time.Minute, Fibonacci},
		},
		"zeros": {"", of(`delay = "0s"`, `interval = "0s"`), &Reschedule{0, day, true, 100 * time.Millisecond, time.Hour, Exponential}},
	} {
		job := mustLoad(t, inJob(c.job+"\n"+block(`group "g"`, c.group, app)), Options{})
		must.Eq(t, c.want, job.Groups[0].Reschedule, must.Sprint(name))
	}
	runChecks(t, []check{
		{"attempts", inGroup(app + of("attempts = -1 # here")), "error: attempts"},
		{"delay_function", inGroup(app + of(`delay_function = "linear" # here`)), "error: fibonacci"},
		{"attempts without limit", inGroup(app + of("attempts = 3 # here", "unlimited = true")), "warning: sets no limit"},
		{"max_delay", inGroup(app + of(`delay = "1h"`, `max_delay = "1m" # here`)), "warning: shorter than the first delay"},
		{"restarts that never run out", inTask(block("restart", "attempts = 10 # here", `delay = "1m"`, `interval = "5m"`)), "warning: never gives up"},
	})
}

func TestRestartIsLimitedOnlyByAttemptsOrMode(t *testing.T) {
	for settings, want := range map[[2]string]bool{
		{"", `delay = "1s"`}: false, {`interval = "1m"`, ""}: false,
		{"", "attempts = 2"}: true, {`mode = "fail"`, `delay = "1s"`}: true,
	} {
		task := mustLoadTask(t, inGroup(block("restart", settings[0])+"\n"+taskBlock("app", block("restart", settings[1]))))
		must.Eq(t, want, task.Restart.Limited, must.Sprint(settings))
	}
}
