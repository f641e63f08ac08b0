package event

import (
	"context"
	"slices"
	"sort"
	"strings"
	"sync"
	"time"
)

const (
	// keepRecent is how many saved events stay in memory, for those who follow.
	keepRecent = 1024

	// maxUnsaved is how many events are held while the disk takes none.
	maxUnsaved = 20_000

	retryAfter = time.Second

	maxText   = 2 << 10
	maxCauses = 64
)

// Entry is an event's place in a history.
type Entry struct {
	// ID only grows, also across restarts.
	ID int64 `json:"id"`
	Record
}

// History is the latest events. Adding one never waits for the disk and nothing is
// synced, so a crash may lose the last few.
type History struct {
	journal journal
	trouble func(error)

	mu      sync.Mutex
	recent  []Entry // its elements are never changed, so readers may keep slices of it
	last    int64
	saved   int64 // the last ID on disk
	dropped int64 // the last ID that is not in recent
	added   chan struct{}

	stop, done chan struct{}
}

// OpenHistory continues the history in dir. It calls trouble when the history can
// no longer be saved, and with nil when it can again.
func OpenHistory(dir string, trouble func(error)) *History {
	h := &History{
		journal: journal{dir: dir, limit: fileLimit}, trouble: trouble,
		added: make(chan struct{}), stop: make(chan struct{}), done: make(chan struct{}),
	}
	h.last = h.journal.lastID()
	h.saved, h.dropped = h.last, h.last
	go h.keepSaved()
	return h
}

// Add appends an event, cutting short any text that is too long.
func (h *History) Add(e Record) {
	e.Message = clip(e.Message)
	e.Causes = slices.Clone(e.Causes[:min(len(e.Causes), maxCauses)])
	e.CauseAddresses = e.CauseAddresses[:min(len(e.CauseAddresses), maxCauses)]
	for i, cause := range e.Causes {
		e.Causes[i] = clip(cause)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	// The clock keeps an ID that a crash lost from being used again.
	h.last = max(h.last+1, e.Time.UnixMicro())
	h.recent = append(h.recent, Entry{h.last, e})
	h.trim()
	close(h.added)
	h.added = make(chan struct{})
}

func clip(text string) string {
	if len(text) <= maxText {
		return text
	}
	return strings.ToValidUTF8(text[:maxText], "") + "…"
}

func (h *History) trim() {
	for len(h.recent) > maxUnsaved || (len(h.recent) > keepRecent && h.recent[0].ID <= h.saved) {
		h.dropped, h.recent = h.recent[0].ID, h.recent[1:]
	}
}

// Last returns the ID of the latest entry.
func (h *History) Last() int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.last
}

// After returns the entries that follow an ID, which the caller must not change,
// and a channel that is closed when there is another. A disk that cannot be read
// leaves it with those in memory, which are the ones that tell of the trouble.
func (h *History) After(id int64) ([]Entry, <-chan struct{}) {
	h.mu.Lock()
	recent, dropped, added := after(h.recent, id), h.dropped, h.added
	h.mu.Unlock()
	if id >= dropped {
		return recent, added
	}
	older, _ := h.journal.read()
	older = slices.DeleteFunc(older, func(e Entry) bool { return e.ID <= id || e.ID > dropped })
	return append(older, recent...), added
}

// Follow calls send with each batch of entries that follows an ID, until ctx ends.
// What was added before that is sent first.
func (h *History) Follow(ctx context.Context, id int64, send func([]Entry) error) error {
	for {
		over := ctx.Err() != nil
		entries, added := h.After(id)
		if len(entries) > 0 {
			if err := send(entries); err != nil {
				return err
			}
			id = entries[len(entries)-1].ID
		}
		if over {
			return nil
		}
		select {
		case <-added:
		case <-ctx.Done():
		}
	}
}

func after(entries []Entry, id int64) []Entry {
	return slices.Clip(entries[sort.Search(len(entries), func(i int) bool { return entries[i].ID > id }):])
}

func (h *History) keepSaved() {
	defer close(h.done)
	failing := false
	for {
		added, err := h.save()
		if (err != nil) != failing {
			failing = err != nil
			h.trouble(err)
		}
		var retry <-chan time.Time
		if failing {
			added, retry = nil, time.After(retryAfter)
		}
		select {
		case <-added:
		case <-retry:
		case <-h.stop:
			_, _ = h.save() // there is nobody left to tell
			return
		}
	}
}

func (h *History) save() (added <-chan struct{}, err error) {
	h.mu.Lock()
	unsaved, added := after(h.recent, h.saved), h.added
	h.mu.Unlock()
	for batch := range slices.Chunk(unsaved, 256) {
		if err := h.journal.append(batch); err != nil {
			return added, err
		}
		h.mu.Lock()
		h.saved = batch[len(batch)-1].ID
		h.trim()
		h.mu.Unlock()
	}
	return added, nil
}

// Close saves what is left, if the disk takes it.
func (h *History) Close() error {
	close(h.stop)
	<-h.done
	return nil
}

// ReadHistory returns what is saved in dir, oldest first.
func ReadHistory(dir string) ([]Entry, error) { return (&journal{dir: dir}).read() }
