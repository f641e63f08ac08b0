package keyring

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/reconcile/reconcile/engine/internal/state/shared"
)

const (
	// Two clocks agree if they are within a tenth of a key's life, and these bounds.
	// The upper is how far back a certificate is dated.
	minSkew = 5 * time.Second
	maxSkew = 5 * time.Minute

	// maxVoters is how many hosts, the first by name, tell the time when asked.
	maxVoters = 5

	// askGap is the least time before a host whose clock is unconfirmed asks again.
	askGap = 10 * time.Second
)

// ErrClockUnchecked says that other hosts have been asked the time, and too few
// have answered so far.
var ErrClockUnchecked = errors.New("the other hosts' clocks")

// clockStatus is why a host may act on its clock.
type clockStatus int

const (
	unshared  clockStatus = iota // it shares no store
	lone                         // no other host is live
	bestGuess                    // hosts disagree with no majority, and its clock is the best guess
	confirmed                    // most hosts agree with it
)

// stamp is what a host last said of its clock.
type stamp struct {
	Time time.Time `json:"time"`

	// Asked changes each time that the host wants the voters' stamps made anew.
	Asked time.Time `json:"asked,omitzero"`
}

// reading is what is known of another host's clock.
type reading struct {
	stamp

	// offset is how far it is ahead of ours. That is known once a stamp has been seen
	// to arrive: one that was there already may be of any age.
	offset time.Duration
	known  bool

	asked bool
}

// Clocks compares this host's clock with those of the other live hosts, as etcd has
// no clock to go by. Hosts announce the time when they join, when their clock jumps and when they
// are asked, so a fleet at rest writes nothing.
type Clocks struct {
	store shared.Store
	node  string
	now   func() time.Time // the wall clock

	mu      sync.Mutex
	own     stamp
	peers   map[string]*reading // nil until there is a view, and after a jump
	askedAt time.Time           // on the monotonic clock

	// The wall clock and the monotonic one, as they were when peers was made.
	wall, monotonic time.Time
}

// NewClocks announces this host's clock, so that it is known from when the host is.
func NewClocks(s shared.Store, node string, now func() time.Time) *Clocks {
	c := &Clocks{store: s, node: node, now: now}
	c.announce(false)
	return c
}

func (c *Clocks) announce(ask bool) {
	if c.own.Time = c.now(); ask {
		c.own.Asked, c.askedAt = c.own.Time, time.Now()
		for _, r := range c.peers {
			r.asked = true
		}
	}
	if value, err := json.Marshal(c.own); err == nil { // else the year is past 9999
		c.store.Announce(shared.Clocks+c.node, value)
	}
}

// Jumped reports whether the clock has been set, or the machine has slept, since it
// was compared with the others.
func (c *Clocks) Jumped() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.jumped()
}

func (c *Clocks) jumped() bool {
	return c.peers != nil && (c.now().Sub(c.wall)-time.Since(c.monotonic)).Abs() > minSkew/2
}

// refresh takes in the stamps, answers those that ask, and returns the voters other than this host.
func (c *Clocks) refresh() (voters []string) {
	afresh, now := c.peers == nil || c.jumped(), c.now()
	if afresh {
		c.peers, c.wall, c.monotonic = nil, now, time.Now()
	}
	peers, wanted := map[string]*reading{}, false
	for _, e := range c.store.List(shared.Clocks) {
		var s stamp
		node := strings.TrimPrefix(e.Key, shared.Clocks)
		if node == c.node || json.Unmarshal(e.Value, &s) != nil {
			continue
		}
		r, offset := c.peers[node], s.Time.Sub(now)
		if r == nil {
			r = &reading{offset: offset, known: offset.Abs() <= minSkew}
		} else if !s.Time.Equal(r.Time) {
			r.offset, r.known = offset, true
		}
		wanted = wanted || !s.Asked.Equal(r.Asked)
		r.stamp, peers[node] = s, r
	}
	c.peers = peers
	voters = append(slices.Collect(maps.Keys(peers)), c.node)
	slices.Sort(voters)
	voters = voters[:min(len(voters), maxVoters)]
	if afresh || (wanted && slices.Contains(voters, c.node)) {
		c.announce(afresh)
	}
	return slices.DeleteFunc(voters, func(node string) bool { return node == c.node })
}

// Check answers the other hosts, and returns an error if this host's clock is far
// from theirs. Call it when anything under [shared.Clocks] changes, and after a jump.
func (c *Clocks) Check() error {
	_, err := c.status(maxSkew)
	return err
}

// status says whether this host may act on its clock. Clocks agree within skew.
func (c *Clocks) status(skew time.Duration) (clockStatus, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.store.Health() != nil {
		c.peers = nil // what arrives after an outage may have waited through it
		return 0, ErrClockUnchecked
	}
	voters, now := c.refresh(), c.now()
	if len(voters) == 0 {
		return lone, nil
	}
	agreeing, silent, unasked := 1, false, false
	for _, node := range voters {
		switch r := c.peers[node]; {
		case r.known && r.offset.Abs() <= skew, !r.known && r.Time.Sub(now).Abs() <= skew:
			agreeing++
		case !r.known:
			silent, unasked = true, unasked || !r.asked
		}
	}
	if 2*agreeing > len(voters)+1 {
		return confirmed, nil
	}
	err := ErrClockUnchecked
	if !silent {
		err = c.checkMedian(voters, now, skew)
	}
	if err != nil && (unasked || time.Since(c.askedAt) >= askGap) {
		c.announce(true)
	}
	return bestGuess, err
}

// checkMedian goes by the middle clock, or the earlier of two: a step that is put off can
// be taken later, and one that is taken cannot be undone. Clocks from before the keys
// were made are plainly wrong, and count only if they are the most.
func (c *Clocks) checkMedian(voters []string, now time.Time, skew time.Duration) error {
	offsets := []time.Duration{0}
	for _, node := range voters {
		offsets = append(offsets, c.peers[node].offset)
	}
	slices.Sort(offsets)
	var made time.Time
	for _, e := range rings(c.store) {
		if r, err := Decode(e); err == nil && r.confirmedAt().After(made) {
			made = r.confirmedAt()
		}
	}
	if i := slices.IndexFunc(offsets, func(d time.Duration) bool { return !now.Add(d).Before(made.Add(-skew)) }); i > 0 && 2*i <= len(offsets) {
		offsets = offsets[i:]
	}
	middle := offsets[(len(offsets)-1)/2]
	if middle.Abs() <= skew {
		return nil
	}
	side := "ahead of"
	if middle > 0 {
		side = "behind"
	}
	others := slices.DeleteFunc(slices.Clone(voters), func(node string) bool { return (c.peers[node].offset - middle).Abs() > skew })
	return fmt.Errorf("this host's clock is %s %s that of node %s, so it changes no shared key; set the clock that is wrong", roughly(middle.Abs()), side, strings.Join(others, ", "))
}

// roughly keeps a message the same from one reading to the next.
func roughly(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d >= 2*day:
		return fmt.Sprintf("%d days", (d/time.Hour+12)/24)
	case d >= 2*time.Minute:
		return fmt.Sprintf("%d minutes", d.Round(time.Minute)/time.Minute)
	}
	return d.Round(time.Second).String()
}
