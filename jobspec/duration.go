package jobspec

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// ParseDuration is [time.ParseDuration] with a leading number of 24-hour days,
// as in "90d" or "1d12h". It refuses negative durations.
func ParseDuration(text string) (time.Duration, error) {
	invalid := func() (time.Duration, error) {
		return 0, fmt.Errorf("%q is not a duration such as \"30s\", \"1h30m\" or \"90d\"", text)
	}
	if strings.HasPrefix(text, "-") {
		return 0, fmt.Errorf("the duration %q is negative", text)
	}
	var days time.Duration
	rest := text
	if number, after, ok := strings.Cut(text, "d"); ok {
		hours, err := time.ParseDuration(number + "h")
		if err != nil || strings.Trim(number, "0123456789.") != "" || hours > math.MaxInt64/24 || strings.ContainsAny(after, "+-") {
			return invalid()
		}
		if days, rest = hours*24, after; rest == "" {
			return days, nil
		}
	}
	d, err := time.ParseDuration(rest)
	if err != nil || d > math.MaxInt64-days {
		return invalid()
	}
	return days + d, nil
}

// formatDuration writes a duration as a job file would.
func formatDuration(d time.Duration) string {
	const day = 24 * time.Hour
	if d > day && d%day == 0 {
		return strconv.Itoa(int(d/day)) + "d"
	}
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}
