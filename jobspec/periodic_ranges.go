package jobspec

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// mendRanges makes up for two ways of the cron library. It takes a range that runs backwards
// for an empty one, and then searches every minute of a century. And it leaves Sunday out of
// a range of weekdays that ends on it.
func mendRanges(text string) (string, error) {
	fields, weekdays := strings.Fields(text), 4
	if len(fields) >= maxCronFields {
		weekdays++
	}
	for i, field := range fields[:min(len(fields), maxCronFields)] {
		for entry := range strings.SplitSeq(field, ",") {
			span, every, _ := strings.Cut(entry, "/")
			from, to, _ := strings.Cut(span, "-")
			first, last := cronValue(from), cronValue(to)
			switch step, _ := strconv.Atoi(every); {
			case first < 0 || last < 0: // no range, or none that the library takes
			case i == weekdays && last%7 == 0 && first%7 != 0:
				if (7-first)%max(step, 1) == 0 {
					fields[i] += ",0"
				}
			case first > last:
				return "", fmt.Errorf("the range %s runs backwards, and must be split in two", span)
			}
		}
	}
	return strings.Join(fields, " "), nil
}

// cronValue returns the number of a month or weekday, or a number itself, or else -1.
func cronValue(text string) int {
	if n, err := strconv.Atoi(text); err == nil {
		return n
	}
	name := strings.ToLower(text[:min(len(text), 3)])
	if i := slices.Index(strings.Fields("jan feb mar apr may jun jul aug sep oct nov dec"), name); i >= 0 {
		return i + 1
	}
	return slices.Index(strings.Fields("sun mon tue wed thu fri sat"), name)
}
