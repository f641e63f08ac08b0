package artifact

import (
	"errors"
	"time"
)

// freeTransfers is how long a streak may grow before the next transfer has to wait.
const freeTransfers = 3

// streak counts the costly transfers that brought nothing new: they failed, were cut off, or had what
// the cache has. A node backs off by itself, so each counts once. This is the back-off that outlives
// it, as when the engine is in a crash loop or launches follow each other closely.
type streak struct {
	Count int       `json:"count"`
	Last  time.Time `json:"last"`
}

// longestRest is short if there is a copy, as tasks are given that meanwhile.
func (r *cached) longestRest() time.Duration {
	if r.Digest != "" {
		return time.Minute
	}
	return 10 * time.Minute
}

func (r *cached) hasStreak(now time.Time) bool {
	return now.Sub(r.InVain.Last).Abs() < 2*r.longestRest()
}

// rest returns how long the next transfer has to wait, if that is positive.
func (r *cached) rest(now time.Time) time.Duration {
	if r.InVain.Count < freeTransfers || !r.hasStreak(now) {
		return 0
	}
	whole := min(5*time.Second<<min(r.InVain.Count-freeTransfers, 10), r.longestRest())
	return whole - max(now.Sub(r.InVain.Last), 0)
}

func (r *cached) countTransfer(now time.Time) {
	if !r.hasStreak(now) {
		r.InVain.Count = 0
	}
	r.InVain = streak{r.InVain.Count + 1, now}
}

// countTransfer reports no error. A store that fails is no reason to give up a transfer, and shows at its end.
func (c *Cache) countTransfer(key string) {
	_ = c.change(key, func(record *cached) bool {
		record.countTransfer(c.env.Now())
		return true
	})
}

func (c *Cache) restFor(key string) (wait time.Duration, why error) {
	record, _ := c.load(key) // the attempt will meet the same error
	if record == nil {
		return 0, nil
	}
	return record.rest(c.env.Now()), errors.New("the next download is put off, as the last ones failed, were cut off or brought nothing new")
}
