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
	l.noteUnseen(now)
	l.nextTick = time.Time{}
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

// maxLateness is how late the loop may look before it takes itself to have been paused.
const maxLateness = 500 * time.Millisecond

// noteUnseen counts a pause. When it began is not known, so all the time since the loop
// last looked is counted.
func (l *Loop) noteUnseen(now time.Time) {
	if !l.nextTick.IsZero() && now.Sub(l.nextTick) > maxLateness {
		l.unseen, l.nextTick = l.unseen+now.Sub(l.lastTick), time.Time{}
	}
}

// Unseen returns all the time in which the process was paused or the machine slept, as
// far as the loop can tell. It errs on the high side.
func (p *Pass) Unseen() time.Duration {
	l := p.loop
	l.mu.Lock()
	defer l.mu.Unlock()
	l.noteUnseen(l.now())
	return l.unseen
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
