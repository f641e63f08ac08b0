package jobspec

import (
	"slices"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // for hosts that have no zone files

	"github.com/hashicorp/cronexpr"
)

// Periodic is a periodic block.
type Periodic struct {
	Crons           []string
	Zone            *time.Location
	Enabled         bool
	ProhibitOverlap bool

	schedules []*cron
}

var periodicSchema = &blockSchema{args: "cron:name crons:names enabled:bool prohibit_overlap:bool time_zone:name", public: "cron crons time_zone"}

var ruleInvalidSchedule = NewRule("invalid-schedule", "Invalid schedule")

func (l *loader) periodic(n *node) *Periodic {
	if n == nil {
		return nil
	}
	p := &Periodic{Crons: n.words("crons"), Zone: time.UTC, Enabled: n.flag("enabled", true), ProhibitOverlap: n.flag("prohibit_overlap", false)}
	if zone, err := time.LoadLocation(n.word("time_zone", "UTC")); err != nil {
		l.errorf(n.at("time_zone"), ruleInvalidSchedule, "No time zone has that name. Write one such as \"Europe/Berlin\".")
	} else {
		p.Zone = zone
	}
	single := n.word("cron", "")
	switch {
	case single != "" && len(p.Crons) > 0:
		l.errorf(n.at("cron"), ruleInvalidSchedule, "Write cron or crons, and not both.")
	case single != "":
		p.Crons = []string{single}
	case len(p.Crons) == 0 && p.Enabled && !n.attr("cron").failed() && !n.attr("crons").failed():
		l.errorf(n.rng, ruleInvalidSchedule, "A periodic block needs crons.")
	}
	for i, text := range p.Crons {
		at := n.itemAt("crons", i)
		if single != "" {
			at = n.at("cron")
		}
		c, err := parseCron(text)
		if err != nil {
			l.errorf(at, ruleInvalidSchedule, "%q is no schedule: %v. Write minute, hour, day, month and weekday, as in \"30 2 * * *\".", text, err)
			continue
		}
		if len(strings.Fields(text)) > maxCronFields {
			l.warnf(at, ruleSettingHasNoEffect, "A schedule has at most %d fields, and the rest are ignored.", maxCronFields)
		}
		if c.next(time.Unix(0, 0).UTC()).IsZero() {
			l.warnf(at, ruleInvalidSchedule, "%q matches no date, so it launches nothing.", text)
		}
		p.schedules = append(p.schedules, c)
	}
	return p
}

// Next returns the first time of the schedule that is after t, or zero if there is none.
func (p *Periodic) Next(t time.Time) (first time.Time) {
	if p == nil || !p.Enabled {
		return first
	}
	for _, c := range p.schedules {
		if next := c.next(t.In(p.Zone)); first.IsZero() || (!next.IsZero() && next.Before(first)) {
			first = next
		}
	}
	return first
}

// maxCronFields is the usual five, with the second before them and the year after.
const maxCronFields = 7

// cron is one expression of a schedule.
type cron struct {
	// hourly says that it holds in every hour, so a change of the clocks is nothing to it.
	hourly bool

	mu         sync.Mutex // the expression writes to itself as it searches
	expression *cronexpr.Expression
}

func parseCron(text string) (c *cron, err error) {
	if text, err = mendRanges(text); err != nil {
		return nil, err
	}
	c = new(cron)
	if c.expression, err = cronexpr.Parse(text); err != nil {
		return nil, err
	}
	first := c.expression.Next(time.Unix(0, 0).UTC())
	midnight := first.Truncate(24 * time.Hour)
	c.hourly = !first.IsZero()
	for hour := time.Duration(0); hour < 24*time.Hour && c.hourly; hour += time.Hour {
		c.hourly = c.expression.Next(midnight.Add(hour-time.Second)).Sub(midnight) < hour+time.Hour
	}
	return c, nil
}

// next returns the first time after t, in t's zone. A time of day that the clocks jump
// over falls on the jump, and one that they repeat counts the first time only.
func (c *cron) next(t time.Time) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	// Each turn searches one stretch in which the zone has a single offset.
	for from := t.Truncate(time.Second).Add(time.Second); ; {
		start, end := from.ZoneBounds()
		if !end.IsZero() && !end.After(from) {
			end = from.Add(time.Hour) // the bounds of a zone's rule leave out the 366th day
		}
		offset, earliest := offsetAt(from), from
		if !c.hourly && !start.IsZero() {
			// Take up the clock's face where the last stretch left it.
			jump := offset - offsetAt(start.Add(-time.Second))
			if resume := start.Add(-jump); from.Equal(start) || from.Before(resume) {
				earliest = resume
			}
		}
		face := c.expression.Next(earliest.Add(offset - time.Second).UTC())
		if face.IsZero() {
			return face
		}
		if found := slices.MaxFunc([]time.Time{face.Add(-offset), from}, time.Time.Compare); end.IsZero() || found.Before(end) {
			return found.In(t.Location())
		}
		from = end
	}
}

func offsetAt(t time.Time) time.Duration {
	_, seconds := t.Zone()
	return time.Duration(seconds) * time.Second
}
