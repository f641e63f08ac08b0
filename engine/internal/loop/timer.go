package loop

import (
	"container/heap"
	"time"
)

const (
	// maxSleep bounds how late a jump of the wall clock is noticed. Go's timers
	// stand still while the machine sleeps.
	maxSleep = 4 * time.Second

	// backwardSlack is how far the clock may step back without being called a jump.
	backwardSlack = time.Second
)

// tick queues all that is due, in one step, and returns how long to sleep.
func (l *Loop) tick() time.Duration {
	now := l.now()
	if now.Before(l.lastTick.Add(-backwardSlack)) {
		// Every deadline was worked out from a time that has not come yet.
		for _, e := range l.sorted() {
			l.enqueue(e)
		}
	}
	l.lastTick = now
	for len(l.timers) > 0 {
		e := l.timers[0]
		if wait := e.wakeAt.Sub(now); wait > 0 {
			return min(wait, maxSleep)
		}
		l.setTimer(e, time.Time{})
		l.enqueue(e)
	}
	return maxSleep
}

// setTimer moves an entry's deadline. Zero clears it.
func (l *Loop) setTimer(e *entry, at time.Time) {
	if e.timerIndex >= 0 {
		heap.Remove(&l.timers, e.timerIndex)
	}
	e.wakeAt = at
	if at.IsZero() {
		return
	}
	heap.Push(&l.timers, e)
	if e.timerIndex == 0 {
		select {
		case l.rearm <- struct{}{}:
		default:
		}
	}
}

type timerHeap []*entry

func (h timerHeap) Len() int { return len(h) }

func (h timerHeap) Less(i, j int) bool {
	if c := h[i].wakeAt.Compare(h[j].wakeAt); c != 0 {
		return c < 0
	}
	return h[i].view.Address < h[j].view.Address
}

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].timerIndex, h[j].timerIndex = i, j
}

func (h *timerHeap) Push(x any) {
	e := x.(*entry)
	e.timerIndex = len(*h)
	*h = append(*h, e)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	e := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	e.timerIndex = -1
	return e
}
